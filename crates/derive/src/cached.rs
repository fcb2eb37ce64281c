//! `#[seawall::cached]`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{
    Error, Expr, FnArg, Ident, ItemFn, Pat, Result, ReturnType, Token, Type, parenthesized,
    parse_quote,
};

syn::custom_keyword!(skip);
syn::custom_keyword!(key);

/// What stands in the attribute's brackets.
pub(crate) struct Options {
    keyspace: Expr,
    skipped: Vec<Ident>,
    key: Option<Expr>,
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let is_option = input.peek(skip) && input.peek2(syn::token::Paren)
            || input.peek(key) && input.peek2(Token![=]);
        if input.is_empty() || is_option {
            let message = "name the keyspace first, as in `#[seawall::cached(self.products)]`";
            return Err(Error::new(input.span(), message));
        }
        let mut options = Self { keyspace: input.parse()?, skipped: Vec::new(), key: None };
        while !input.is_empty() && input.parse::<Token![,]>().map(|_| !input.is_empty())? {
            if input.parse::<Option<skip>>()?.is_some() {
                let names;
                parenthesized!(names in input);
                options.skipped.extend(Punctuated::<Ident, Token![,]>::parse_terminated(&names)?);
            } else if options.key.is_none() && input.parse::<Option<key>>()?.is_some() {
                input.parse::<Token![=]>()?;
                options.key = Some(input.parse()?);
            } else {
                let message = "expected `skip(...)` or one `key = ...`. Settings belong in the keyspace's builder";
                return Err(input.error(message));
            }
        }
        Ok(options)
    }
}

/// Puts the function's body behind the cache, and leaves its signature as it is.
pub(crate) fn wrap(options: Options, mut function: ItemFn) -> Result<TokenStream> {
    let signature = &function.sig;
    if signature.asyncness.is_none() {
        let message = "a cached function must be `async`. Under `#[async_trait]`, call a cached method of the type itself";
        return Err(Error::new(signature.fn_token.span, message));
    }
    let ReturnType::Type(_, result) = &signature.output else {
        return Err(Error::new(signature.ident.span(), "a cached function must return a `Result`"));
    };
    let (key, keyspace, body) = (key_of(&options, &function)?, &options.keyspace, &function.block);
    let access = quote!(::seawall::attribute_access);
    let [found, missed, error] =
        ["found", "missed", "error"].map(|it| Ident::new(it, Span::mixed_site()));
    let keyspace = quote_spanned!(keyspace.span()=> &#keyspace);
    function.block = parse_quote!({
        let #missed = match #access::hit::<#result, _, _, _>(#keyspace, #key) {
            ::core::result::Result::Ok(#found) => return #found,
            ::core::result::Result::Err(#missed) => #missed,
        };
        #access::load::<#result, _, _, _>(#missed, async move #body, |#error| {
            #[allow(unused_imports)]
            use #access::{ViewError as _, ViewOpaque as _, ViewWrapped as _};
            (&&&#access::Failure(#error)).view()
        })
        .await
    });
    Ok(function.into_token_stream())
}

/// An expression for a reference to the key. It fails if an argument is neither in the key nor skipped.
fn key_of(Options { skipped, key, .. }: &Options, function: &ItemFn) -> Result<TokenStream> {
    let mut arguments = Vec::new();
    for input in &function.sig.inputs {
        let FnArg::Typed(argument) = input else { continue };
        let Pat::Ident(pattern) = &*argument.pat else {
            return Err(Error::new_spanned(
                &argument.pat,
                "give this argument a name, for the key or for `skip`",
            ));
        };
        arguments.push((&pattern.ident, &*argument.ty));
    }
    if let Some(unknown) = skipped.iter().find(|it| arguments.iter().all(|(name, _)| name != it)) {
        return Err(Error::new(
            unknown.span(),
            format!("the function has no argument `{unknown}`"),
        ));
    }
    let generics = &function.sig.generics;
    let parameters = generics
        .type_params()
        .map(|it| &it.ident)
        .chain(generics.const_params().map(|it| &it.ident));
    let uses = arguments
        .iter()
        .map(|(_, ty)| ty.to_token_stream())
        .chain(key.iter().map(Expr::to_token_stream));
    if let Some(unused) =
        parameters.into_iter().find(|it| !uses.clone().any(|tokens| mentions(tokens, it)))
    {
        return Err(Error::new(
            unused.span(),
            format!("calls with another `{unused}` would share a key: name it in `key`"),
        ));
    }
    arguments.retain(|(name, _)| !skipped.contains(name));
    if let Some(key) = key {
        return match arguments.iter().find(|(name, _)| !mentions(key.to_token_stream(), name)) {
            Some((name, _)) => {
                Err(Error::new(name.span(), format!("`{name}` is neither in `key` nor in `skip`")))
            }
            None => Ok(quote_spanned!(key.span()=> &(#key))),
        };
    }
    // With the type's own span, the error for an argument that is no key points at that argument.
    let borrow = |(name, ty): &(&Ident, &Type)| {
        let (mut name, span) = ((*name).clone(), ty.span());
        name.set_span(name.span().located_at(span));
        (
            if let Type::Reference(_) = ty {
                quote_spanned!(span=> &*#name)
            } else {
                quote_spanned!(span=> &#name)
            },
            span,
        )
    };
    let parts = arguments.iter().map(borrow);
    if let (1, Some((only, _))) = (arguments.len(), parts.clone().next()) {
        return Ok(only);
    }
    let parts =
        parts.map(|(part, span)| quote_spanned!(span=> ::seawall::attribute_access::part(#part)));
    Ok(quote!(&(#(#parts,)*)))
}

/// Whether the tokens use a variable of this name. A field of that name, as in `self.id`, does not count.
fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    let mut follows_dot = false;
    tokens.into_iter().any(|token| {
        let is_dot = matches!(&token, TokenTree::Punct(it) if it.as_char() == '.');
        match (std::mem::replace(&mut follows_dot, is_dot), token) {
            (false, TokenTree::Ident(word)) => word == *name,
            (_, TokenTree::Group(group)) => mentions(group.stream(), name),
            (_, TokenTree::Literal(text)) => text.to_string().contains(&format!("{{{name}}}")),
            _ => false,
        }
    })
}
