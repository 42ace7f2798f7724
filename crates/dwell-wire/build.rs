//! dwell compiles this source into its preloaded agent too, and finds it as `DEP_DWELL_WIRE_ROOT`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=root={}", std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default());
}
