//! What a demangled name says of its template and its crate.

/// Empties the brackets of arguments. Those of Rust's `<Type as Trait>::method` hold the name itself.
pub(super) fn without_arguments(name: &str) -> String {
    let (mut shorter, mut depth, mut previous) = (String::new(), 0, ' ');
    for character in name.chars() {
        let is_operator = || ["operator", "operator<"].iter().any(|word| shorter.ends_with(word));
        let follows_name = previous.is_alphanumeric()
            || matches!(previous, '_' | ']' | '}')
            || previous == ':' && !name.contains("<impl ");
        match character {
            '<' if depth > 0 => depth += 1,
            '<' if follows_name && !is_operator() => {
                shorter.push_str("<…>");
                depth = 1;
            }
            '>' if depth > 0 && previous != '-' => depth -= 1,
            _ if depth == 0 => shorter.push(character),
            _ => {}
        }
        previous = character;
    }
    if depth == 0 { without_serial(shorter) } else { name.to_owned() }
}

/// Compilers number the constants and static variables that they make.
fn without_serial(name: String) -> String {
    let is_serial = |part: &str| {
        !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
            || part.len() >= 16 && part.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let numbered = name.strip_prefix("GCC_except_table").map(|_| "GCC_except_table".to_owned());
    numbered.unwrap_or_else(|| {
        Vec::from_iter(name.split('.').filter(|part| !is_serial(part))).join(".")
    })
}

/// The first crate that the name mentions. For a trait's method on a primitive type, that is the trait's.
pub(super) fn crate_of(name: &str) -> Option<&str> {
    let mut paths = name.match_indices("::").map(|(end, _)| {
        name[..end]
            .rsplit(|character: char| !character.is_alphanumeric() && character != '_')
            .next()
    });
    match paths.next()? {
        Some("") | None => Some("core"),
        first => first,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_share_a_name() {
        for (name, shared) in [
            ("std::vector<std::pair<int, char>>::push_back", "std::vector<…>::push_back"),
            ("core::ptr::drop_in_place::<fn() -> u8>", "core::ptr::drop_in_place::<…>"),
            (
                "<alloc::vec::Vec<u8> as core::ops::Drop>::drop",
                "<alloc::vec::Vec<…> as core::ops::Drop>::drop",
            ),
            ("core::str::<impl str>::trim", "core::str::<impl str>::trim"),
            ("Log<int>::operator<<", "Log<…>::operator<<"),
            ("anon.0123456789abcdef0123456789abcdef.17", "anon"),
        ] {
            assert_eq!(without_arguments(name), shared);
        }
    }

    #[test]
    fn a_symbol_is_its_types_or_else_its_traits() {
        let names = [
            "regex::compile",
            "<&mut serde_json::Value as core::fmt::Debug>::fmt",
            "<u8 as hex::ToHex>::encode",
            "<u64>::pow",
        ];
        assert_eq!(names.map(crate_of), ["regex", "serde_json", "hex", "core"].map(Some));
    }
}
