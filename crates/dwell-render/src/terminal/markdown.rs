//! The same text for a pull request or a CI summary.

use super::text;

/// Names must not act as markup, links, mentions or table borders.
pub(super) fn escaped(prose: &str) -> String {
    let escape = |character: char| match character {
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => format!("\\{character}"),
        '<' | '>' | '&' | '@' => format!("&#{};", u32::from(character)),
        _ => character.to_string(),
    };
    text::printable(prose).chars().map(escape).collect()
}

pub(super) fn row<'a>(cells: impl Iterator<Item = &'a str>) -> String {
    format!("| {} |\n", Vec::from_iter(cells.map(escaped)).join(" | "))
}
