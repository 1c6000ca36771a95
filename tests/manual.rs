//! The README and the docs are held against the files that they speak of.

use std::fs;
use std::path::Path;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The path of each page under `docs`, from the root, and its text.
fn pages() -> Vec<(String, String)> {
    let files = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    files
        .map(|file| format!("docs/{}", file.unwrap().file_name().display()))
        .filter(|path| path.ends_with(".md"))
        .map(|path| {
            let text = fs::read_to_string(Path::new(ROOT).join(&path)).unwrap();
            (path, text)
        })
        .collect()
}

#[test]
fn every_page_with_a_sample_is_a_doctest() {
    let root = include_str!("../src/lib.rs");
    for (path, text) in pages() {
        let is_sample = |line| matches!(line, "```rust" | "```rust,no_run");
        let is_tested = root.contains(&path);
        assert!(
            is_tested || !text.lines().any(is_sample),
            "add {path} to `manual` in src/lib.rs"
        );
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = include_str!("../README.md");
    for (path, _) in pages() {
        let row = format!("]({path}) |");
        assert!(readme.contains(&row), "add {path} to the README's table");
    }
}
