//! The call tree, and the tree of one function's callers.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use super::flat::{self, Grouping};
use crate::symbols::Function;
use crate::table::{StackTable, Weight};

const SUGGESTIONS: usize = 5;

/// A tree's nodes in depth-first order, each node's heaviest child first.
#[derive(Debug)]
pub struct TreeRow<'a> {
    pub depth: usize,
    pub function: &'a Function,
    /// The stacks that end at this node.
    pub own: Weight,
    pub inclusive: Weight,
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("no function with {0:?} in its name has any weight here")]
    Missing(String),
    #[error("{0:?} is part of several names, such as {1}; give more of one")]
    Ambiguous(String, String),
}

pub fn top_down<'a>(table: &StackTable<'a>) -> Vec<TreeRow<'a>> {
    build(table, |functions| functions.reverse())
}

/// A part of the name is enough where it is unique. In recursion, the outermost call counts.
pub fn callers<'a>(table: &StackTable<'a>, wanted: &str) -> Result<Vec<TreeRow<'a>>, LookupError> {
    let mut rows = flat::rows(table, Grouping::Function);
    sort_by_key(&mut rows, |row| Reverse(row.inclusive.total));
    let matching: Vec<&str> = rows
        .iter()
        .map(|row| row.function.name.as_str())
        .filter(|name| name.contains(wanted))
        .collect();
    let name = match matching[..] {
        [] => return Err(LookupError::Missing(wanted.to_owned())),
        _ if matching.contains(&wanted) => wanted,
        [first, ..] if matching.iter().all(|&name| name == first) => first,
        _ => {
            return Err(LookupError::Ambiguous(
                wanted.to_owned(),
                matching[..matching.len().min(SUGGESTIONS)].join(", "),
            ));
        }
    };
    let all = table.profile.symbols.functions();
    Ok(build(table, |functions| {
        let outermost = functions.iter().rposition(|&function| all[function].name == name);
        functions.drain(..outermost.unwrap_or(functions.len()));
    }))
}

#[derive(Default)]
struct Node {
    function: usize,
    own: Weight,
    inclusive: Weight,
    children: Vec<usize>,
}

/// `arrange` turns a stack's functions, innermost first, into its path from the root.
fn build<'a>(table: &StackTable<'a>, arrange: impl Fn(&mut Vec<usize>)) -> Vec<TreeRow<'a>> {
    let symbols = &table.profile.symbols;
    let mut nodes = vec![Node::default()];
    let mut edges: FxHashMap<(usize, usize), usize> = FxHashMap::default();
    let mut path = Vec::new();
    for (charge, weight) in table.stacks() {
        path.clear();
        path.extend(symbols.locations(charge).map(|location| location.function));
        arrange(&mut path);
        let mut node = 0;
        for &function in &path {
            node = *edges.entry((node, function)).or_insert_with(|| {
                let child = nodes.len();
                nodes[node].children.push(child);
                nodes.push(Node { function, ..Node::default() });
                child
            });
            nodes[node].inclusive += weight;
        }
        nodes[node].own += weight;
    }
    let (mut rows, mut pending) = (Vec::new(), vec![(0, 0)]);
    while let Some((index, depth)) = pending.pop() {
        let mut children = std::mem::take(&mut nodes[index].children);
        sort_by_key(&mut children, |&child| {
            let Node { inclusive, function, .. } = nodes[child];
            (
                inclusive.without_idle(),
                inclusive.total,
                Reverse(&symbols.functions()[function].name),
            )
        });
        pending.extend(children.into_iter().map(|child| (child, depth + 1)));
        if let (Some(depth), Node { function, own, inclusive, .. }) =
            (usize::checked_sub(depth, 1), &nodes[index])
        {
            rows.push(TreeRow {
                depth,
                function: &symbols.functions()[*function],
                own: *own,
                inclusive: *inclusive,
            });
        }
    }
    rows
}
