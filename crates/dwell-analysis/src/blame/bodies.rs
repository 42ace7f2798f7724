//! The machine code that a recording kept, by address.

use dwell_binary::code::{InstructionSet, Listing};
use dwell_format::{Body, Definitions, FileAddress, FrameId, ModuleId, Symbol};
use tiny_sort::stable::sort_by_key;

pub(crate) struct Bodies {
    /// Without it, there are no bodies.
    pub(crate) set: Option<InstructionSet>,
    /// Indices into the definitions, by module and address.
    bodies: Vec<usize>,
    symbols: Vec<usize>,
    /// Each body's frames, by address.
    frames: Vec<Vec<(u64, FrameId)>>,
}

impl Bodies {
    pub(crate) fn new(definitions: &Definitions) -> Self {
        let set =
            definitions.setup.first().and_then(|setup| InstructionSet::named(&setup.architecture));
        let mut bodies: Vec<usize> =
            (0..definitions.bodies.len()).filter(|_| set.is_some()).collect();
        sort_by_key(&mut bodies, |&body| {
            (definitions.bodies[body].module, definitions.bodies[body].address)
        });
        let mut symbols: Vec<usize> = (0..definitions.symbols.len()).collect();
        sort_by_key(&mut symbols, |&symbol| {
            (definitions.symbols[symbol].module, definitions.symbols[symbol].address)
        });
        let mut index =
            Self { set, bodies, symbols, frames: vec![Vec::new(); definitions.bodies.len()] };
        for frame in (0..definitions.frames.len() as u32).map(FrameId) {
            if let Some((body, address)) = index.around(definitions, frame) {
                index.frames[body].push((address, frame));
            }
        }
        index.frames.iter_mut().for_each(|frames| frames.sort_unstable());
        index
    }

    /// The frame's body, and its address.
    pub(crate) fn around(&self, definitions: &Definitions, frame: FrameId) -> Option<(usize, u64)> {
        let (module, address) = definitions[frame].module.zip(definitions[frame].address)?;
        Some((self.at(definitions, module, address)?, address.0))
    }

    pub(crate) fn at(
        &self,
        definitions: &Definitions,
        module: ModuleId,
        address: FileAddress,
    ) -> Option<usize> {
        let start =
            |body: usize| (definitions.bodies[body].module, definitions.bodies[body].address);
        let body = *self.bodies
            [..self.bodies.partition_point(|&body| start(body) <= (module, address))]
            .last()?;
        let Body { module: own, address: start, code } = &definitions.bodies[body];
        (*own == module && address.0 - start.0 < code.len() as u64).then_some(body)
    }

    pub(crate) fn listing(&self, definitions: &Definitions, body: usize) -> Option<Listing> {
        let Body { address, code, .. } = &definitions.bodies[body];
        Some(Listing::decode(self.set?, address.0, code))
    }

    pub(crate) fn frames(&self, body: usize) -> impl Iterator<Item = FrameId> {
        self.frames[body].iter().map(|&(_, frame)| frame)
    }

    /// A frame with the functions and lines of this address.
    pub(crate) fn line_at(&self, body: usize, address: u64) -> Option<FrameId> {
        let frames = &self.frames[body];
        frames[..frames.partition_point(|&(start, _)| start <= address)]
            .last()
            .map(|&(_, frame)| frame)
    }

    /// The symbol's name, and the address's offset in it.
    pub(crate) fn symbol_at<'a>(
        &self,
        definitions: &'a Definitions,
        module: ModuleId,
        address: u64,
    ) -> Option<(&'a str, u64)> {
        let start = |symbol: usize| {
            (definitions.symbols[symbol].module, definitions.symbols[symbol].address.0)
        };
        let before = &self.symbols
            [..self.symbols.partition_point(|&symbol| start(symbol) <= (module, address))];
        let Symbol { module: own, address: start, size, name } =
            &definitions.symbols[*before.last()?];
        (*own == module && address - start.0 < *size)
            .then(|| (definitions.text(*name), address - start.0))
    }
}
