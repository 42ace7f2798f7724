//! `dwell size` beside readelf.

use std::collections::BTreeMap;
use std::process::Command;

use crate::lab::{Lab, is_installed, number, rows, text};

fn readelf(flag: &str, file: &str) -> String {
    text(&Command::new("readelf").args(["-W", flag, file]).output().unwrap().stdout)
}

fn libc() -> String {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap().to_owned()
}

#[test]
fn sections_are_those_of_readelf_and_every_table_adds_up_to_the_file() {
    let lab = Lab::new();
    for file in
        [env!("CARGO_BIN_EXE_dwell"), &libc()].into_iter().filter(|_| is_installed("readelf"))
    {
        let mut expected = BTreeMap::new();
        for line in readelf("-S", file).lines().filter_map(|line| line.split_once("] ")).skip(2) {
            let fields: Vec<&str> = line.1.split_whitespace().collect();
            let size = u64::from_str_radix(fields[4], 16).unwrap() as f64;
            let sizes = [fields[1] != "NOBITS", fields[6].contains('A')]
                .map(|has| if has { size } else { 0.0 });
            expected.extend((size > 0.0).then(|| (fields[0].to_owned(), sizes)));
        }
        for by in ["symbol", "unit", "section"] {
            let document = lab.json(&["size", file, "--by", by]);
            let sizes = |row: &serde_json::Value| {
                [number(&row["file_bytes"]), number(&row["memory_bytes"])]
            };
            let found: BTreeMap<String, [f64; 2]> = rows(&document)
                .iter()
                .map(|row| (row["name"].as_str().unwrap().to_owned(), sizes(row)))
                .collect();
            let sum = |sizes: &BTreeMap<_, [f64; 2]>, column: usize| {
                sizes.values().map(|sizes| sizes[column]).sum::<f64>()
            };
            assert_eq!(
                [sum(&found, 0), sum(&found, 1)],
                [std::fs::metadata(file).unwrap().len() as f64, sum(&expected, 1)]
            );
            if by == "section" {
                assert_eq!(
                    BTreeMap::from_iter(
                        found.into_iter().filter(|(name, _)| !name.starts_with('['))
                    ),
                    expected
                );
            }
        }
    }
}

#[test]
fn a_difference_names_the_template_and_its_compile_unit() {
    let lab = Lab::new();
    let source = "template <int N> struct Table { static const char cells[N]; };\n\
                  template <int N> const char Table<N>::cells[N] = {1};\n\
                  template struct Table<1000>;\n\
                  #ifdef MORE\ntemplate struct Table<3000>;\ntemplate struct Table<4000>;\n#endif\n\
                  char zeroed[50000];\nint main() {}\n";
    std::fs::write(lab.path("tables.cpp"), source).unwrap();
    lab.tool("g++", &["-g", "tables.cpp", "-o", "old"]);
    lab.tool("g++", &["-g", "-DMORE", "tables.cpp", "-o", "new"]);
    let find = |arguments: &[&str], name: &str| {
        rows(&lab.json(arguments)).iter().find(|row| row["name"] == name).cloned().unwrap()
    };
    let grown = find(&["size", "old", "new", "--by", "symbol"], "Table<…>::cells");
    assert_eq!([&grown["delta_file_bytes"], &grown["instances"]], [7000, 3]);
    let zeroed = find(&["size", "new", "--by", "symbol"], "zeroed");
    assert_eq!([&zeroed["file_bytes"], &zeroed["memory_bytes"]], [0, 50000]);
    assert!(number(&find(&["size", "new", "--by", "unit"], "tables.cpp")["file_bytes"]) > 0.0);
    assert_eq!(lab.run(&["size", "tables.cpp"]).status.code(), Some(1));
}
