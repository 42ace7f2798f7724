//! A flame graph as one SVG file. Where scripts run, a click zooms.

use std::collections::BTreeSet;
use std::io::{self, Write};

use dwell_analysis::{Metric, StackTable};
use html_escape::encode_quoted_attribute as escaped;

use super::NamedTree;
use crate::terminal::{numbers, text};
use crate::words::{self, CodeKind};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: usize = 17;
const HEAD: usize = 50;
const CHARACTER_WIDTH: f64 = 7.3;
/// Narrower frames are left out. Their weight is in their callers'.
const NARROWEST: f64 = 0.2;
const WARNING_CHARACTERS: usize = 160;
const ZOOM_SCRIPT: &str = include_str!("../../web/svg_zoom.js");

struct Frame {
    node: usize,
    depth: usize,
    before: u64,
}

pub fn write(
    table: &StackTable<'_>,
    metric: Metric,
    with_threads: bool,
    warnings: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let (profile, mut own) = (table.profile, Vec::new());
    let mut named = NamedTree::new(profile);
    let has_programs = with_threads
        && table.rows().map(|(process, ..)| process).collect::<BTreeSet<_>>().len() > 1;
    for (process, _, charge, weight) in table.rows() {
        let node = named.add(&[process][..has_programs.into()], charge) as usize;
        own.resize(named.tree.nodes.len(), 0_u64);
        own[node] = own[node].saturating_add(weight.total);
    }
    let (weights, total) = (named.tree.inclusive(&own), table.total().total);
    let scale = (WIDTH - 2.0 * MARGIN) / total.max(1) as f64;
    let frames = lay_out(&named, &weights, |weight| weight as f64 * scale >= NARROWEST);
    let bottom = HEAD + ROW * frames.iter().map(|frame| frame.depth + 1).max().unwrap_or(0);
    let lines = Vec::from_iter(
        warnings.iter().flat_map(|warning| textwrap::wrap(warning, WARNING_CHARACTERS)),
    );
    let height = bottom + ROW * (lines.len() + 1);
    let plain = |name: &str| {
        escaped(&text::printable(name).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")).into_owned()
    };
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" font-family="monospace" font-size="12" fill="#14202b">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="22" font-size="15" font-weight="bold">{}</text>
<text x="{MARGIN}" y="40" id="total" data-weight="{}">{}: {}</text>"##,
        plain(&text::fit(&profile.setup().command, 120)),
        numbers::plain_weight(total, table.unit),
        plain(&words::metric_title_in(metric, profile)),
        numbers::weight(total, table.unit),
    )?;
    for Frame { node, depth, before } in frames {
        let (label, weight) = (named.tree.nodes[node].label, weights[node]);
        let (name, width) = (named.name(label), weight as f64 * scale);
        let (x, y) = (MARGIN + before as f64 * scale, bottom - ROW * (depth + 1));
        let room = ((width - 6.0) / CHARACTER_WIDTH) as usize;
        writeln!(
            out,
            r#"<g data-name="{0}"><title>{0}: {1} ({2})</title><rect x="{x:.2}" y="{y}" width="{width:.2}" height="16" rx="2" fill="{3}"/><text x="{4:.2}" y="{5}">{6}</text></g>"#,
            plain(&name),
            numbers::weight(weight, table.unit),
            numbers::percent(weight as f64 / total as f64),
            colour(words::code_kind(named.function(label)), &name),
            x + 3.0,
            y + 12,
            if room < 3 { String::new() } else { plain(&text::fit(&name, room)) },
        )?;
    }
    for (number, line) in lines.iter().enumerate() {
        writeln!(
            out,
            r##"<text x="{MARGIN}" y="{}" fill="#8a4b00">{}</text>"##,
            bottom + ROW * (number + 1),
            plain(line)
        )?;
    }
    writeln!(out, "<script><![CDATA[\n{ZOOM_SCRIPT}]]></script>\n</svg>")
}

/// Siblings go by name, so that two graphs of one program look alike.
fn lay_out(named: &NamedTree<'_>, weights: &[u64], is_wide: impl Fn(u64) -> bool) -> Vec<Frame> {
    let nodes = &named.tree.nodes;
    let mut wide = Vec::from_iter((0..nodes.len()).filter(|&node| is_wide(weights[node])));
    wide.sort_by_cached_key(|&node| (nodes[node].parent, named.name(nodes[node].label)));
    let (mut places, mut frames) = (vec![(0, 0); nodes.len()], Vec::new());
    for siblings in wide.chunk_by(|&a, &b| nodes[a].parent == nodes[b].parent) {
        let (depth, mut before) =
            nodes[siblings[0]].parent.map_or((0, 0_u64), |parent| places[parent as usize]);
        for &node in siblings {
            places[node] = (depth + 1, before);
            frames.push(Frame { node, depth, before });
            before = before.saturating_add(weights[node]);
        }
    }
    frames
}

fn colour(kind: CodeKind, name: &str) -> String {
    let (hue, saturation) = match kind {
        CodeKind::Own => (205, 78),
        CodeKind::System => (168, 38),
        CodeKind::Kernel => (322, 52),
        CodeKind::Placeholder | CodeKind::Task => (215, 8),
    };
    format!("hsl({hue},{saturation}%,{}%)", 72 + name.bytes().map(usize::from).sum::<usize>() % 12)
}
