//! Other people's programs that open what dwell exports. `xtask/readers` has the scripts that drive them.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::lab::{Lab, is_installed, skip, text};

pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../xtask/readers").join(name)
}

pub(crate) fn has(name: &str) -> bool {
    let is_there = path(name).exists();
    if !is_there {
        skip(name, "it is not installed; `cargo xtask test` installs it");
    }
    is_there
}

pub(crate) fn output_of(lab: &Lab, command: &mut Command) -> String {
    let output = command.current_dir(lab.path("")).output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
    text(&output.stdout)
}

pub(crate) fn in_browser(lab: &Lab, script: &str, arguments: &[&str]) -> Option<Value> {
    (is_installed("chromium") && has("node_modules")).then(|| {
        serde_json::from_str(&output_of(
            lab,
            Command::new("node").arg(path(script)).args(arguments),
        ))
        .unwrap()
    })
}

pub(crate) fn in_python(lab: &Lab, script: &str, arguments: &[&str]) -> Option<Value> {
    has(".venv").then(|| {
        let mut python = Command::new(path(".venv/bin/python"));
        serde_json::from_str(&output_of(lab, python.arg(path(script)).args(arguments))).unwrap()
    })
}

#[track_caller]
pub(crate) fn assert_quiet(seen: &Value) {
    assert_eq!(
        (&seen["errors"], &seen["requests"]),
        (&Value::Array(Vec::new()), &Value::Array(Vec::new()))
    );
}
