use std::path::Path;

use super::tree::Tree;
use super::{backend, cycles, impls};

/// The first file is the crate's root.
fn parse(files: &[(&str, &str)]) -> anyhow::Result<Tree> {
    let read = |path: &Path| {
        files.iter().find(|(name, _)| Path::new(name) == path).map(|(_, text)| text.to_string())
    };
    Tree::parse(Path::new(files[0].0), &read)
}

/// A crate in which `a` defines `A` and imports `b`, and `b` is this text.
fn with_b(b: &str) -> Tree {
    let root = "mod a; mod b; pub use a::{A, A as Renamed}; pub trait Shared {}";
    let a = "use crate::b::B; pub struct A; impl A {} pub fn f() {}";
    parse(&[("lib.rs", root), ("a.rs", a), ("b.rs", b)]).unwrap()
}

#[test]
fn a_cycle_is_reported_with_one_import_for_each_edge() {
    let tree = parse(&[
        ("lib.rs", "mod a; mod b; mod c; mod outside;"),
        ("a.rs", "use crate::b::B;"),
        ("b/mod.rs", "mod inner;"),
        ("b/inner.rs", "\nuse super::super::c::C;"),
        ("c.rs", "fn f() { crate::a::g() }"),
        ("outside.rs", "use crate::a::A;"),
    ]);
    let expected = "import cycle: a -> b -> c -> a
  a -> b: `crate::b::B` at a.rs:1
  b -> c: `super::super::c::C` at b/inner.rs:2
  c -> a: `crate::a::g` at c.rs:1";
    assert_eq!(cycles::among_siblings(&tree.unwrap()), [expected]);
}

#[test]
fn every_way_to_name_another_module_is_an_import() {
    for b in [
        "use crate::a::A;",
        "use crate::A;",
        "use crate::Renamed;",
        "use crate::{Shared, a::{self}};",
        "use super::A;",
        "use crate::a::*;",
        "use super::*; struct B(A);",
        "struct B(Vec<crate::A>);",
        "fn g() { use crate::A; }",
        "fn g() { println!(\"{}\", (crate::a::f())); }",
        "macro_rules! m { () => { $crate::A } }",
        "macro_rules! m { () => { use crate::{Shared, A}; } }",
        "mod inner { use super::super::a::A; }",
        "#[cfg(not(test))] mod inner { use crate::A; }",
    ] {
        assert_eq!(cycles::among_siblings(&with_b(b)).len(), 1, "{b}");
    }
}

#[test]
fn a_cycle_between_the_files_of_one_module_is_reported_also_through_their_parent() {
    let tree = parse(&[
        ("lib.rs", "mod read;"),
        ("read.rs", "mod flight; mod leader; use leader::Leader;"),
        ("read/flight.rs", "use super::Leader; pub struct Flight;"),
        ("read/leader.rs", "use super::flight::Flight; pub struct Leader;"),
    ]);
    let messages = cycles::among_siblings(&tree.unwrap());
    assert!(messages[0].starts_with("import cycle: read::flight -> read::leader -> read::flight"));
}

#[test]
fn only_the_backend_may_name_the_redis_crate() {
    let import = "use seawall_l2_redis::L2;";
    let tree =
        parse(&[("lib.rs", "mod backend; mod a;"), ("backend.rs", import), ("a.rs", import)]);
    let expected = "a.rs:1 names `seawall_l2_redis`: import that from `crate::backend`";
    assert_eq!(backend::other_importers(&tree.unwrap()), [expected]);
}

#[test]
fn doc_links_tests_and_names_that_only_look_alike_are_not_imports() {
    for b in [
        "/// See [`crate::A`].\nstruct B;",
        "#[cfg(test)] mod tests { use crate::A; mod inner { use crate::a::f; } }",
        "use crate::Shared;",
        "use other::a::A; fn g() { m!(other::a::A) }",
        "mod a { pub struct A; } use a::A; mod inner { use super::a::A; }",
        "use super::*; struct A; struct B(A);",
    ] {
        assert_eq!(cycles::among_siblings(&with_b(b)), [""; 0], "{b}");
    }
}

#[test]
fn a_second_file_with_an_inherent_impl_is_reported_however_it_names_the_type() {
    for b in [
        "impl crate::a::A {}",
        "use crate::Renamed; impl Renamed {}",
        "use super::*; impl A {}",
        "type Alias = crate::A; impl Alias {}",
        "#[cfg(test)] mod tests { impl crate::A {} }",
    ] {
        let expected = "`a::A` has inherent `impl` blocks in more than one file:\n  a.rs\n  b.rs";
        assert_eq!(impls::spread_over_files(&with_b(b)), [expected], "{b}");
    }
}

#[test]
fn trait_impls_namesakes_and_blocks_in_one_file_are_allowed() {
    for b in [
        "impl Clone for crate::A {}",
        "struct A; impl A {}",
        "struct B; impl B {} mod inner { impl super::B {} }",
    ] {
        assert_eq!(impls::spread_over_files(&with_b(b)), [""; 0], "{b}");
    }
}

#[test]
fn glob_imports_in_a_circle_end() {
    let root = "mod a { pub use crate::b::*; impl Unknown {} } mod b { pub use crate::a::*; }";
    let tree = parse(&[("lib.rs", root)]).unwrap();
    assert_eq!(impls::spread_over_files(&tree), [""; 0]);
    assert_eq!(cycles::among_siblings(&tree).len(), 1);
}

#[test]
fn a_file_that_is_missing_or_malformed_is_named() {
    let error = |files| parse(files).err().unwrap().to_string();
    assert_eq!(error(&[("lib.rs", "#[path = \"x/y.rs\"] mod a;")]), "cannot read x/y.rs");
    assert_eq!(error(&[("lib.rs", "mod a;"), ("a.rs", "fn")]), "cannot parse a.rs");
}
