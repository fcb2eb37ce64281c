//! `#[derive(seawall::Key)]` and `#[seawall::cached]`. Use them through the feature `derive` of `seawall`.

mod cached;
mod key;

use proc_macro::TokenStream;
use quote::ToTokens;
use syn::{ItemFn, parse_macro_input};

/// Makes a struct or an enum a key, so that different values never have the same one.
///
/// A struct is written as the tuple of its fields, and an enum as its variant's name and then that
/// variant's fields. So renaming a variant or reordering fields changes the keys, and renaming a
/// field or the type does not.
///
/// ```text
/// Search { tenant: 7, role: Some("admin"), ids: vec![4, 5], order: Order::Newest }
/// 7:Some:admin:2:4:5:Newest
/// ```
#[proc_macro_derive(Key)]
pub fn derive_key(input: TokenStream) -> TokenStream {
    key::derive(parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// There is no attribute that invalidates, because it could not know when a transaction commits.
#[proc_macro_attribute]
pub fn cached(options: TokenStream, function: TokenStream) -> TokenStream {
    let function = parse_macro_input!(function as ItemFn);
    let cached = syn::parse(options).and_then(|options| cached::wrap(options, function.clone()));
    // The function stays, so that a mistake here does not also show at each of its calls.
    let with_function =
        |error: syn::Error| [error.into_compile_error(), function.into_token_stream()];
    cached.unwrap_or_else(|error| with_function(error).into_iter().collect()).into()
}
