//! Each mistake in the use of `#[seawall::cached]` gets an error that points at its cause.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
fn each_mistake_is_reported_on_its_own_line() {
    let (derive, project) =
        (env!("CARGO_MANIFEST_DIR"), Path::new(env!("CARGO_TARGET_TMPDIR")).join("mistakes"));
    let source = format!("{derive}/tests/mistakes/functions.rs");
    let manifest = format!(
        "[workspace]\n[package]\nname = 'mistakes'\nedition = '2024'\n[lib]\npath = {source:?}\n[dependencies]\n\
         seawall = {{ path = '{derive}/../seawall', default-features = false, features = ['derive'] }}"
    );
    fs::create_dir_all(&project).unwrap();
    fs::write(project.join("Cargo.toml"), manifest).unwrap();
    fs::copy(format!("{derive}/../../Cargo.lock"), project.join("Cargo.lock")).unwrap();

    let mut check = Command::new(env!("CARGO"));
    check
        .args(["check", "--offline", "--message-format=short", "--target-dir=target"])
        .current_dir(project);
    let printed = String::from_utf8(check.output().unwrap().stderr).unwrap();

    let mut errors = BTreeMap::<usize, String>::new();
    for (_, rest) in printed.lines().filter_map(|line| line.split_once("functions.rs:")) {
        let (line, message) = rest.split_once(':').unwrap();
        errors.entry(line.parse().unwrap()).or_default().push_str(message);
    }
    let text = fs::read_to_string(source).unwrap();
    let marked = (1..)
        .zip(text.lines())
        .skip(1)
        .filter_map(|(line, it)| Some((line, it.split_once("//~ ")?.1)));
    for (line, expected) in marked {
        assert!(
            errors.remove(&line).is_some_and(|it| it.contains(expected)),
            "line {line}: {printed}"
        );
    }
    assert!(errors.is_empty(), "{printed}");
}
