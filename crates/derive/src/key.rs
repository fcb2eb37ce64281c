//! `#[derive(seawall::Key)]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Fields, parse_quote};

pub(crate) fn derive(input: DeriveInput) -> syn::Result<TokenStream> {
    let DeriveInput { ident: name, mut generics, data, .. } = input;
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
            return Err(syn::Error::new(data.union_token.span, "a union cannot be a key"));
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
    Ok(implementation)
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
