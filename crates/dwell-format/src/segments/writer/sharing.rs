//! Decides which of the open segments get each new definition.

use std::collections::BTreeMap;
use std::io::Write;

use super::{OpenSegment, SegmentWriter};
use crate::file::renumbering::{IdKind, Renumbering};
use crate::file::table::{Row, Tables};
use crate::model::definitions::*;
use crate::model::events::Events;
use crate::model::ids::ModuleId;
use crate::model::units::FileAddress;
use crate::segments::numbering::Table;

/// Later notices are only in the segment in which they arose.
const MAX_REPEATED_NOTICES: usize = 100;

impl<W: Write> SegmentWriter<W> {
    /// Gives each new definition to the segments that need it, and the events the current one's ids.
    pub(super) fn share_out(&mut self, new: &mut Definitions, events: &mut Events) -> Option<()> {
        let born = self.catalog.take_in(new);
        // Without `..`, so that a new table cannot be overlooked.
        #[rustfmt::skip]
        let Definitions {
            strings: _, modules: _, frames: _, stacks: _, processes: _, threads: _, resources: _, heaps: _,
            segments: _, module_serials: _, process_serials: _, thread_serials: _,
            setup, starts, notices, clock_changes, losses,
            programs, thread_names, frame_names, resource_names, resource_places, endpoints,
            bodies, symbols, source_files,
            outcome, accounts, teardowns, counts, files, file_parts, loaded_ranges, call_counts, sampled_events,
        } = &*new;
        self.has_outcome |= !outcome.is_empty();
        let mut ids = self.current.numbering.drawing_on(&self.catalog);
        born.into_iter().try_for_each(|(kind, id)| ids.renumber(kind, id).map(drop))?;
        self.name_tasks(programs, thread_names)?;
        self.name_frames(frame_names)?;
        self.describe_resources(resource_names, resource_places, endpoints)?;
        self.add_code(bodies, symbols, source_files)?;
        self.add_repeated(setup, starts, notices, clock_changes);
        for ended in &mut self.ended {
            let own = losses.iter().filter(|loss| loss.start < ended.span.end);
            ended.numbering.unwritten.losses.extend(own.cloned());
        }

        let mut ids = self.current.numbering.drawing_on(&self.catalog);
        ids.add(|all| &mut all.losses, losses)?;
        ids.add(|all| &mut all.outcome, outcome)?;
        ids.add(|all| &mut all.accounts, accounts)?;
        ids.add(|all| &mut all.teardowns, teardowns)?;
        ids.add(|all| &mut all.counts, counts)?;
        ids.add(|all| &mut all.files, files)?;
        ids.add(|all| &mut all.file_parts, file_parts)?;
        ids.add(|all| &mut all.loaded_ranges, loaded_ranges)?;
        ids.add(|all| &mut all.call_counts, call_counts)?;
        ids.add(|all| &mut all.sampled_events, sampled_events)?;
        events.renumber(&mut ids)?;
        self.add_late_names(frame_names)
    }

    fn add_repeated(
        &mut self,
        setup: &[Setup],
        starts: &[Start],
        notices: &[Notice],
        clock_changes: &[ClockChange],
    ) {
        let (own, repeated) = (&mut self.current.numbering.unwritten, &mut self.repeated);
        for all in [&mut *own, &mut *repeated] {
            all.setup.extend_from_slice(setup);
            all.starts.extend_from_slice(starts);
        }
        own.clock_changes.extend_from_slice(clock_changes);
        clock_changes.last().inspect(|&last| repeated.clock_changes = vec![last.clone()]);
        for notice in notices {
            if !repeated.notices.contains(notice) {
                own.notices.push(notice.clone());
                repeated.notices.push(notice.clone());
                repeated.notices.truncate(MAX_REPEATED_NOTICES);
            }
        }
    }

    /// A later segment gets only the latest of each.
    fn name_tasks(&mut self, programs: &[Program], names: &[ThreadName]) -> Option<()> {
        let mut ids = self.current.numbering.drawing_on(&self.catalog);
        ids.add(|all| &mut all.programs, programs)?;
        ids.add(|all| &mut all.thread_names, names)?;
        for row in programs {
            self.catalog.processes.get_mut(&row.process.0)?.program = Some(row.clone());
        }
        for row in names {
            self.catalog.threads.get_mut(&row.thread.0)?.name = Some(row.clone());
        }
        Some(())
    }

    /// For the segments that have the thing which the rows describe. Any other gets them along with that.
    fn describe<R: Row>(
        &mut self,
        kind: IdKind,
        id: u32,
        table: Table<R>,
        rows: &[R],
    ) -> Option<()> {
        (self.ended.iter_mut().chain([&mut self.current]))
            .filter(|segment| segment.numbering.has(kind, id))
            .try_for_each(|segment| segment.numbering.drawing_on(&self.catalog).add(table, rows))
    }

    /// A frame that no event used may have been forgotten before its names came.
    fn name_frames(&mut self, names: &[FrameName]) -> Option<()> {
        for names in names.chunk_by(|a, b| a.frame == b.frame) {
            let id = names[0].frame.0;
            if let Some(frame) = self.catalog.frames.get_mut(&id) {
                frame.names = names.to_vec();
                self.describe(IdKind::Frame, id, |all| &mut all.frame_names, names)?;
            }
        }
        Some(())
    }

    /// Some JITs name their code only as they exit. The folder has those names, though the frames' own segments lack them.
    fn add_late_names(&mut self, names: &[FrameName]) -> Option<()> {
        for id in names.iter().map(|name| name.frame.0) {
            let frame = self.catalog.frames.get(&id).filter(|frame| frame.row.address.is_some());
            let module = frame.and_then(|frame| self.catalog.modules.get(&frame.row.module?.0));
            if module.is_some_and(|(_, module)| module.kind == ModuleKind::Anonymous)
                && !self.ended.iter().any(|ended| ended.numbering.has(IdKind::Frame, id))
            {
                self.current.numbering.drawing_on(&self.catalog).renumber(IdKind::Frame, id)?;
            }
        }
        Some(())
    }

    fn describe_resources(
        &mut self,
        names: &[ResourceName],
        places: &[ResourcePlace],
        endpoints: &[Endpoint],
    ) -> Option<()> {
        use std::slice::from_ref;
        for row in names {
            let id = row.resource.0;
            let known = self.catalog.resources.get_mut(&id);
            if let Some(known) = known.filter(|it| {
                it.name.is_none() || row.duty.listens() && it.name.as_ref() != Some(row)
            }) {
                known.name = Some(row.clone());
                self.describe(IdKind::Resource, id, |all| &mut all.resource_names, from_ref(row))?;
            }
        }
        for row in places {
            let id = row.resource.0;
            self.catalog.resources.get_mut(&id)?.place = Some(row.clone());
            self.describe(IdKind::Resource, id, |all| &mut all.resource_places, from_ref(row))?;
        }
        for row in endpoints {
            let id = row.resource.0;
            let known = &mut self.catalog.resources.get_mut(&id)?.endpoints;
            if known.iter().all(|endpoint| endpoint.process != row.process) {
                known.push(row.clone());
                // A process must not enter a segment from before its birth.
                let earlier = self.ended.iter_mut().map(|ended| &mut ended.numbering);
                (earlier.filter(|ended| ended.has(IdKind::Process, row.process.0)))
                    .chain([&mut self.current.numbering])
                    .filter(|segment| segment.has(IdKind::Resource, id))
                    .try_for_each(|segment| {
                        segment.drawing_on(&self.catalog).add(|all| &mut all.endpoints, [row])
                    })?;
            }
        }
        // The waits for them may be in a finished segment.
        let described = names.iter().map(|row| row.resource.0);
        let mut ids = self.current.numbering.drawing_on(&self.catalog);
        (described.chain(endpoints.iter().map(|row| row.resource.0)))
            .filter(|id| self.catalog.resources.contains_key(id))
            .try_for_each(|id| ids.renumber(IdKind::Resource, id).map(drop))
    }

    /// Hot code is asked for as a segment ends, so the current one has none unless it is the last.
    fn add_code(
        &mut self,
        bodies: &[Body],
        symbols: &[Symbol],
        sources: &[SourceFile],
    ) -> Option<()> {
        let mut lines = BTreeMap::new();
        if !bodies.is_empty() {
            let named = self.catalog.frames.iter().filter(|(_, frame)| !frame.names.is_empty());
            lines.extend(
                named.filter_map(|(&id, it)| Some((it.row.module.zip(it.row.address)?, id))),
            );
        }
        let ended = self.ended.iter_mut().map(|ended| (ended, true));
        for (segment, has_ended) in ended.chain([(&mut self.current, self.has_outcome)]) {
            let OpenSegment { numbering, bodies: own_bodies, symbols: own_symbols, .. } = segment;
            let is_used = |module: ModuleId| numbering.has(IdKind::Module, module.0);
            let bodies = Vec::from_iter(bodies.iter().filter(|body| {
                has_ended && is_used(body.module) && own_bodies.insert((body.module, body.address))
            }));
            // A variable's module may have no frames.
            let symbols = Vec::from_iter(symbols.iter().filter(|symbol| {
                self.catalog.modules.contains_key(&symbol.module.0)
                    && own_symbols.insert((symbol.module, symbol.address))
            }));
            let mut ids = numbering.drawing_on(&self.catalog);
            for &Body { module, address, ref code } in bodies.iter().copied() {
                let end = FileAddress(address.0.saturating_add(code.len() as u64));
                let mut inside = lines.range((module, address)..(module, end));
                inside.try_for_each(|(_, &id)| ids.renumber(IdKind::Frame, id).map(drop))?;
            }
            ids.add(|all| &mut all.bodies, bodies)?;
            ids.add(|all| &mut all.symbols, symbols)?;
            ids.add(|all| &mut all.source_files, sources.iter().filter(|_| has_ended))?;
        }
        Some(())
    }
}
