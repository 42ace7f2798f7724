//! The running kernel's functions, from the text of `/proc/kallsyms`.

use dwell_format::FileAddress;

use super::demangle::demangle;

/// The list gives no sizes, so this bounds the last function before a gap.
const MAX_FUNCTION_SIZE: u64 = 256 << 10;

pub struct KernelSymbols<'a>(Vec<(u64, &'a str)>);

impl<'a> KernelSymbols<'a> {
    pub fn parse(kallsyms: &'a str) -> Self {
        let function = |line: &'a str| {
            let mut fields = line.split_ascii_whitespace();
            // A reader without the right to see addresses is shown zeros.
            let address =
                u64::from_str_radix(fields.next()?, 16).ok().filter(|&address| address != 0)?;
            fields.next().filter(|kind| matches!(*kind, "t" | "T" | "w" | "W"))?;
            Some((address, fields.next()?))
        };
        let mut functions: Vec<_> = kallsyms.lines().filter_map(function).collect();
        // The kernel lists the best of several aliases first.
        functions.sort_by_key(|&(address, _)| address);
        functions.dedup_by_key(|&mut (address, _)| address);
        Self(functions)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn name_at(&self, address: FileAddress) -> Option<String> {
        let &(start, name) =
            self.0[..self.0.partition_point(|&(start, _)| start <= address.0)].last()?;
        (address.0 - start < MAX_FUNCTION_SIZE).then(|| Self::plain_name(name))
    }

    /// A kernel symbol without the suffixes that the compiler gave it.
    pub fn plain_name(symbol: &str) -> String {
        demangle(symbol.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_get_their_function_or_none() {
        let symbols = KernelSymbols::parse(
            "ffff1000 T first\nffff1000 T _alias\nffff2000 D data\nffff3000 t second.isra.0\t[module]\n",
        );
        let name = |address| symbols.name_at(FileAddress(address));
        assert_eq!(name(0xffff_0fff), None);
        assert_eq!(name(0xffff_1010).as_deref(), Some("first"));
        assert_eq!(name(0xffff_3000).as_deref(), Some("second"));
        assert_eq!(name(0x1_ffff_3000), None);
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        assert!(KernelSymbols::parse("0000000000000000 T _stext\n").is_empty());
    }
}
