//! What one module defines, imports and mentions, as it is written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Ident, Item, ItemMod, Type, TypeParamBound, UseTree};

/// The segments of a path, such as `["crate", "read", "Reader"]`.
pub(super) type Segments = Vec<String>;

/// A path somewhere in a module's code.
pub(super) struct Mention {
    pub(super) path: Segments,
    pub(super) line: usize,
}

/// Items and imports inside a function count as the module's own.
#[derive(Default)]
pub(super) struct Module {
    pub(super) file: PathBuf,
    /// Whether it is `#[cfg(test)]`, or inside a module that is.
    pub(super) is_test: bool,
    pub(super) definitions: BTreeSet<String>,
    /// The names that `use` and `type` give to other paths.
    pub(super) aliases: BTreeMap<String, Segments>,
    /// The `a::b` of each `use a::b::*`.
    pub(super) globs: Vec<Segments>,
    /// The type of each inherent `impl` block.
    pub(super) implemented: Vec<Segments>,
    pub(super) mentions: Vec<Mention>,
}

impl Module {
    /// Reads a module's items, and leaves out the modules inside it.
    pub(super) fn new(file: PathBuf, is_test: bool, items: &[Item]) -> Self {
        let mut module = Self { file, is_test, ..Self::default() };
        items.iter().for_each(|item| module.visit_item(item));
        module
    }

    fn import(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(glob) => {
                let line = glob.star_token.span.start().line;
                self.globs.push(path.clone());
                return self.mentions.push(Mention { path, line });
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        if let Some(name) = alias.or_else(|| path.last().cloned()) {
            self.aliases.insert(name, path.clone());
        }
        self.mentions.push(Mention { path, line: line_of(last) });
    }

    /// A macro's input need not be Rust, so this takes every run of `name::name` in it for a path.
    fn scan(&mut self, prefix: &[String], tokens: TokenStream) {
        let (mut path, mut colons) = (prefix.to_vec(), 0);
        for token in tokens {
            let continues = colons == 2;
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) => {
                    if !continues {
                        path = prefix.to_vec();
                    }
                    path.push(name.to_string());
                    if path.len() > 1 {
                        self.mentions.push(Mention { path: path.clone(), line: line_of(&name) });
                    }
                }
                // After `::`, it is the braces of `use a::{b, c}`.
                TokenTree::Group(group) if continues => self.scan(&path, group.stream()),
                TokenTree::Group(group) => self.scan(&[], group.stream()),
                _ => {}
            }
            colons = 0;
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let mut define = |name: &Ident| self.definitions.extend([name.to_string()]);
        match item {
            Item::Const(item) => define(&item.ident),
            Item::Enum(item) => define(&item.ident),
            Item::Fn(item) => define(&item.sig.ident),
            Item::Static(item) => define(&item.ident),
            Item::Struct(item) => define(&item.ident),
            Item::Trait(item) => define(&item.ident),
            Item::Union(item) => define(&item.ident),
            Item::Type(item) => {
                self.definitions.insert(item.ident.to_string());
                self.aliases.extend(type_path(&item.ty).map(|path| (item.ident.to_string(), path)));
            }
            Item::Impl(item) if item.trait_.is_none() => {
                self.implemented.extend(type_path(&item.self_ty));
            }
            Item::Use(item) if item.leading_colon.is_none() => self.import(Vec::new(), &item.tree),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_item_mod(&mut self, _: &ItemMod) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if let (None, Some(first)) = (path.leading_colon, path.segments.first()) {
            self.mentions.push(Mention { path: segments(path), line: line_of(&first.ident) });
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(&[], call.tokens.clone());
    }
}

fn type_path(of: &Type) -> Option<Segments> {
    match of {
        Type::Path(named) => Some(segments(&named.path)),
        Type::TraitObject(object) => object.bounds.iter().find_map(|bound| match bound {
            TypeParamBound::Trait(bound) => Some(segments(&bound.path)),
            _ => None,
        }),
        _ => None,
    }
}

fn segments(path: &syn::Path) -> Segments {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

fn line_of(name: &Ident) -> usize {
    name.span().start().line
}
