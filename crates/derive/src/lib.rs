//! `#[derive(seawall::Key)]`. Use it through the feature `derive` of `seawall`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Fields, parse_macro_input, parse_quote};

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
pub fn derive_key(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let DeriveInput { ident: name, mut generics, data, .. } = parse_macro_input!(input);
    let arms = match data {
        Data::Struct(data) => {
            // Every key has at least one part.
            let empty = data.fields.is_empty().then(|| quote!(()));
            vec![arm(quote!(Self), empty, &data.fields)]
        }
        Data::Enum(data) => Vec::from_iter(data.variants.iter().map(|variant| {
            let (ident, text) = (&variant.ident, variant.ident.unraw().to_string());
            arm(quote!(Self::#ident), Some(quote!(#text)), &variant.fields)
        })),
        Data::Union(data) => {
            let error = syn::Error::new(data.union_token.span, "a union cannot be a key");
            return error.into_compile_error().into();
        }
    };
    generics.type_params_mut().for_each(|it| it.bounds.push(parse_quote!(::seawall::Key)));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let implementation = quote! {
        #[automatically_derived]
        impl #parameters ::seawall::Key for #name #arguments #bounds {
            fn write_key(&self, __out: &mut ::seawall::KeyWriter) {
                match *self { #(#arms)* }
            }
        }
    };
    implementation.into()
}

/// The match arm that writes `first`, and then each field.
fn arm(path: TokenStream, first: Option<TokenStream>, fields: &Fields) -> TokenStream {
    let first = first.map(|first| quote!(::seawall::Key::write_key(&#first, __out);));
    let (members, out) = (fields.members(), quote!(__out));
    let names = Vec::from_iter((0..fields.len()).map(|place| format_ident!("__field{place}")));
    // With the type's own span, the error for a field that is no key points at that field.
    let writes = fields.iter().map(|field| &field.ty).zip(&names).map(
        |(ty, name)| quote_spanned!(ty.span()=> <#ty as ::seawall::Key>::write_key(#name, #out);),
    );
    quote!(#path { #(#members: ref #names),* } => { #first #(#writes)* })
}
