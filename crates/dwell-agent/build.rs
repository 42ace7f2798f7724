//! dwell compiles this source as two libraries to preload, and finds it as `DEP_DWELL_AGENT_ROOT`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(preloaded)");
    println!(r#"cargo::rustc-check-cfg=cfg(without, values("heap", "timer"))"#);
    println!("cargo::metadata=root={}", std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default());
}
