//! `report stalls`, and the top of a server's summary.

use dwell_report::reports::path::ChapterPart;
use dwell_report::reports::stalls::{Certainty, Loop, Stall, Stalls};
use dwell_report::unstable;

use super::{Output, Request, View, limits, say_what_is_left_out};
use crate::terminal::Column::{Detail, Label, Name, Number};
use crate::terminal::numbers::{self, count, counted, nanos, ratio, share};
use crate::terminal::{Link, Screen, Table};
use crate::{shape, words};

pub(super) const VIEW: View = View {
    name: "stalls",
    about: "A server's longest turns, and what held each up",
    has_stacks: false,
    shape: shape::of::<Stalls>,
    answer: |selection, request| match request.output {
        Output::Json => request.show(selection.stalls()?, text),
        _ => request.show(unstable::stalls_in_brief(selection)?, text),
    },
};

const LOOP_ROWS: usize = 5;
const GROUP_ROWS: usize = 6;
const STALL_ROWS: usize = 10;
/// The longest of so many groups are shown with their stack and path.
const EXPLAINED: usize = 3;
const CALLERS: usize = 2;
const STACK_CALLERS: usize = 12;
/// Of a stall's path, and of the busiest loop's time.
const NOTABLE_SHARE: f64 = 0.02;

fn text(stalls: &Stalls, request: &Request, screen: &mut Screen) {
    let limit = |rows| request.limit.unwrap_or(rows);
    if stalls.loops.is_empty() {
        screen.heading("No thread was seen to come back to a wait for work");
        return screen.paragraph(
            "Stalls are a server's. `dwell report path` explains a program that runs to its end.",
        );
    }
    screen.heading("Loops: each turn goes from one wait for work to the next");
    let loops = &stalls.loops[..limit(LOOP_ROWS).min(stalls.loops.len())];
    screen.table(&loops_table(loops, stalls.elapsed_ns));
    say_what_is_left_out(screen, limit(LOOP_ROWS), stalls.loops.len());
    groups_text(stalls, limit(GROUP_ROWS), screen);
    if stalls.rows.is_empty() {
        return legend(loops, &[], screen);
    }
    screen.heading("The longest");
    let columns = [
        Label("Clock"),
        Number("At"),
        Number("Length"),
        Name("Thread"),
        Label("Cause"),
        Name("In"),
    ];
    let mut table = Table::new(columns);
    for stall in stalls.rows.iter().take(limit(STALL_ROWS)) {
        table.row([
            stall.start_unix_ns.map(numbers::clock_time).unwrap_or_default(),
            numbers::moment(stall.start_ns),
            length(stall),
            stall.thread.to_string(),
            stall.cause.description.clone(),
            function(stall, 0),
        ]);
        table.link(Link::time(stall.start_ns, stall.length_ns, Some(stall.thread.tid)));
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit(STALL_ROWS), stalls.rows.len());
    let shown = stalls.rows.iter().take(limit(STALL_ROWS));
    legend(
        loops,
        &Vec::from_iter(shown.chain(longest_of_groups(stalls, limit(GROUP_ROWS)))),
        screen,
    );
    for group in stalls.groups.iter().take(EXPLAINED) {
        explain(&stalls.rows[group.rows[0]], screen);
    }
}

pub(super) fn service_text(stalls: &Stalls, most: usize, has_chart: bool, screen: &mut Screen) {
    if stalls.loops.is_empty() {
        return screen.heading("Loops: none. No thread did any work");
    }
    screen.heading("Loops: each turn goes from one wait for work to the next");
    let is_notable = |row: &&Loop| ratio(row.busy_ns, stalls.loops[0].busy_ns) >= NOTABLE_SHARE;
    let loops = &stalls.loops[..stalls.loops.iter().take(most).take_while(is_notable).count()];
    screen.table(&loops_table(loops, stalls.elapsed_ns));
    if has_chart {
        limits::chart(stalls.cpus, &stalls.cpu_use, screen);
    }
    groups_text(stalls, most, screen);
    legend(loops, &Vec::from_iter(longest_of_groups(stalls, most)), screen);
}

fn longest_of_groups(stalls: &Stalls, most: usize) -> impl Iterator<Item = &Stall> {
    stalls.groups.iter().take(most).map(|group| &stalls.rows[group.rows[0]])
}

fn loops_table(loops: &[Loop], elapsed_ns: u64) -> Table {
    let numbers = ["Busy", "Turns/s", "Median", "p99", "Longest"].map(Number);
    let mut table =
        Table::new(numbers.into_iter().chain([Name("Threads"), Detail("Waits for work in")]));
    for row in loops {
        let rate = row.turns as f64 * 1e9 / elapsed_ns.max(1) as f64;
        let more =
            (row.threads > 1).then(|| format!(" and {} more", count(row.threads as u64 - 1)));
        table.row([
            share(row.busy_ns, row.lifetime_ns),
            if rate < 10.0 { format!("{rate:.1}") } else { count(rate.round() as u64) },
            nanos(row.p50_ns),
            nanos(row.p99_ns),
            row.max_certainty.map_or(nanos(row.max_ns), |it| marked(row.max_ns, it)),
            format!("{}{}", row.thread, more.unwrap_or_default()),
            words::with_callers(&row.place, 1),
        ]);
    }
    table
}

fn groups_text(stalls: &Stalls, most: usize, screen: &mut Screen) {
    if stalls.rows.is_empty() {
        return screen
            .heading("Stalls: none. No turn took 2 ms and ten times the median, or 50 ms");
    }
    screen.heading(&format!("{}, by cause", counted(stalls.count as u64, "stall", "stalls")));
    let numbers = ["Count", "In all", "Longest", "At"].map(Number);
    let mut table =
        Table::new(numbers.into_iter().chain([Label("Cause"), Name("In"), Detail("On")]));
    for group in stalls.groups.iter().take(most) {
        let longest = &stalls.rows[group.rows[0]];
        let waited_for = longest.waited_for.as_ref().map(ToString::to_string);
        table.row([
            count(group.rows.len() as u64),
            nanos(group.total_ns),
            length(longest),
            numbers::moment(longest.start_ns),
            longest.cause.description.clone(),
            function(longest, CALLERS),
            waited_for.or(longest.resource.clone()).unwrap_or_default(),
        ]);
        table.link(Link::time(longest.start_ns, longest.length_ns, Some(longest.thread.tid)));
    }
    screen.table(&table);
}

/// For a log.
pub fn sentence(stall: &Stall) -> String {
    let when = stall.start_unix_ns.map_or(numbers::moment(stall.start_ns), numbers::clock_time);
    let (thread, cause) = (&stall.thread, &stall.cause.description);
    format!("{thread} stalled for {} at {when}: {cause}, in {}", length(stall), function(stall, 0))
}

pub fn length(stall: &Stall) -> String {
    marked(stall.length_ns, stall.certainty())
}

fn marked(length_ns: u64, turn: Certainty) -> String {
    let marks = [
        (!turn.single_turn, "~"),
        (turn.cut || turn.at_most_ns.is_some(), "+"),
        (is_inferred(turn), "*"),
    ];
    let [shorter, longer, inferred] = marks.map(|(is, mark)| if is { mark } else { "" });
    format!("{shorter}{}{longer}{inferred}", nanos(length_ns))
}

fn is_inferred(turn: Certainty) -> bool {
    turn.single_turn && !turn.observed
}

pub fn function(stall: &Stall, callers: usize) -> String {
    words::with_callers(&stall.place, callers)
        + if stall.inferred_function { " (inferred)" } else { "" }
}

fn legend(loops: &[Loop], stalls: &[&Stall], screen: &mut Screen) {
    let of_loops = loops.iter().filter_map(|row| row.max_certainty);
    let shown = of_loops.chain(stalls.iter().map(|stall| stall.certainty()));
    let note = |is_marked: fn(Certainty) -> bool, text: &str| {
        shown.clone().any(is_marked).then(|| text.to_owned())
    };
    let unmarked = stalls.iter().filter(|it| it.at_least_ns.or(it.at_most_ns).is_none());
    let error = unmarked.map(|stall| stall.resolution_ns).max().filter(|&error| error > 0);
    let notes = [
        note(|it| !it.single_turn, "~ may be several shorter turns."),
        note(
            is_inferred,
            "* is only inferred to be one turn. Requests or pieces of work that follow each other at once would look the same.",
        ),
        note(|it| it.cut, "+ reaches past the recording."),
        note(
            |it| it.at_most_ns.is_some(),
            "+ may be part of a longer turn: the same call goes on after a brief sleep whose place was not seen.",
        ),
        error.map(|error| format!("Some ends are known only to within {}.", nanos(error))),
    ];
    let notes = Vec::from_iter(notes.into_iter().flatten());
    if !notes.is_empty() {
        screen.aside(&notes.join(" "));
    }
}

fn explain(stall: &Stall, screen: &mut Screen) {
    screen.heading(&format!(
        "{} at {}, in {}",
        length(stall),
        numbers::moment(stall.start_ns),
        stall.thread
    ));
    let callers = stall.place.callers.iter().take(STACK_CALLERS);
    let stack =
        Vec::from_iter([&stall.place.function].into_iter().chain(callers).map(String::as_str));
    screen.indented(&format!("Stack: {}", stack.join(" ← ")));
    if let Some(least) = stall.at_least_ns.map(nanos) {
        screen.indented(&format!(
            "It may be several turns. Its longest part that seems to be one took {least}."
        ));
    }
    if let Some(most) = stall.at_most_ns.map(nanos) {
        screen.indented(&format!(
            "With the like work beyond the brief sleeps beside it, it would be a turn of {most}."
        ));
    }
    screen.table(&path_table(&stall.path, stall.length_ns));
    screen.command(&stall.command);
}

fn path_table(parts: &[ChapterPart], whole_ns: u64) -> Table {
    let mut table = Table::new([
        Number("On its path"),
        Name("Thread"),
        Label("Cause"),
        Name("Most in"),
        Detail("On"),
    ]);
    for part in parts.iter().filter(|part| ratio(part.time_ns, whole_ns) >= NOTABLE_SHARE) {
        table.row([
            nanos(part.time_ns),
            part.thread.to_string(),
            part.cause.description.clone(),
            words::with_callers(&part.place, CALLERS),
            part.resource.clone().unwrap_or_default(),
        ]);
    }
    table
}
