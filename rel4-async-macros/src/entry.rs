//! `#[rel4::main]` and `#[rel4::test]`: functions that the runtime calls.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Attribute, FnArg, Ident, ItemFn, LitStr, Meta, MetaNameValue, Signature, parse_quote};

use crate::errors::Errors;
use crate::no_main;

pub(crate) fn main(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let [stack, heap] = errors.options(options, ["stack", "heap"]).map(optional);
    let Some(function) = errors.item::<ItemFn>(&item, "`#[rel4::main]` goes on an `async fn`")
    else {
        return errors.finish(item, TokenStream::new());
    };
    let adapter = adapter(&function.sig, "`#[rel4::main]`", &mut errors);
    let generated = quote!(::rel4::__main!(#adapter, #stack, #heap););
    let error = no_main::error();
    if error.is_none() || !no_main::is_program() {
        return errors.finish(item, quote!(#generated #error));
    }
    // Without the function, the compiler has no `async fn main` to blame.
    let item = quote! {
        #[cfg(not(target_os = "none"))] #item
        #[cfg(target_os = "none")] fn main() {}
    };
    errors.finish(
        item,
        quote!(#[cfg(not(target_os = "none"))] #generated #error),
    )
}

pub(crate) fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    if !options.is_empty() {
        errors.add(options, "`#[rel4::test]` takes no options");
    }
    let Some(mut function) = errors.item::<ItemFn>(&item, "`#[rel4::test]` goes on an `async fn`")
    else {
        return errors.finish(item, TokenStream::new());
    };
    let adapter = adapter(&function.sig, "`#[rel4::test]`", &mut errors);

    let ignore = take_attribute(&mut function, "ignore", &mut errors);
    if let Some(Meta::List(list)) = &ignore {
        errors.add(list, "write `#[ignore]` or `#[ignore = \"reason\"]`");
    }
    let ignored = ignore.is_some();
    let should_panic = take_attribute(&mut function, "should_panic", &mut errors);
    let should_panic = optional(should_panic.and_then(|meta| {
        let expected = expected_panic(&meta);
        if expected.is_none() {
            errors.add(
                meta,
                "write `#[should_panic]` or `#[should_panic(expected = \"text\")]`",
            );
        }
        expected
    }));

    let name = &function.sig.ident;
    let error = no_main::error();
    errors.finish(
        quote!(#[cfg(test)] #function),
        quote!(#[cfg(test)] ::rel4::__test!(#name, #adapter, #ignored, #should_panic); #error),
    )
}

/// Checks the signature, and returns a closure that calls the function with an `Env`.
fn adapter(signature: &Signature, attribute: &str, errors: &mut Errors) -> TokenStream {
    if signature.asyncness.is_none() {
        errors.add(
            signature.fn_token,
            format!("{attribute} needs an `async fn`"),
        );
    }
    if let Some(unsafety) = signature.unsafety {
        errors.add(
            unsafety,
            format!("a {attribute} function cannot be `unsafe`"),
        );
    }
    if !signature.generics.params.is_empty() {
        errors.add(
            &signature.generics,
            format!("a {attribute} function cannot be generic"),
        );
    }
    for (index, input) in signature.inputs.iter().enumerate() {
        if index > 0 || matches!(input, FnArg::Receiver(_)) {
            errors.add(
                input,
                format!("a {attribute} function takes nothing or `env: rel4::Env`"),
            );
        }
    }

    let name = &signature.ident;
    if signature.inputs.is_empty() {
        return quote!(|_| #name());
    }
    // Hygienic, because the function itself may be called `env`.
    let env = Ident::new("env", Span::mixed_site());
    quote!(|#env| #name(#env))
}

/// Removes an attribute that the compiler would accept only beside its own `#[test]`.
fn take_attribute(function: &mut ItemFn, name: &str, errors: &mut Errors) -> Option<Meta> {
    let named = |attribute: &mut Attribute| attribute.path().is_ident(name);
    let mut found = function.attrs.extract_if(.., named);
    let first = found.next()?;
    for repeat in found {
        errors.add(repeat, format!("`#[{name}]` is given twice"));
    }
    Some(first.meta)
}

/// The text that the panic's message must contain, or `None` if the attribute is malformed.
fn expected_panic(meta: &Meta) -> Option<LitStr> {
    let text = match meta {
        Meta::Path(_) => return Some(parse_quote!("")),
        Meta::NameValue(pair) => pair.value.to_token_stream(),
        Meta::List(list) => {
            let pair = list.parse_args_with(|input: syn::parse::ParseStream<'_>| {
                let pair: MetaNameValue = input.parse()?;
                input.parse::<Option<syn::Token![,]>>()?;
                Ok(pair)
            });
            let pair = pair.ok().filter(|pair| pair.path.is_ident("expected"))?;
            pair.value.to_token_stream()
        }
    };
    syn::parse2(text).ok()
}

fn optional(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}
