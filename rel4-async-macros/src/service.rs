//! `#[rel4::service]`: read the trait, name its protocol, generate both ends.

mod generate;
mod protocol;
mod read;

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{Attribute, Expr, Ident, ItemTrait, LitInt, Type, Visibility};

use crate::errors::Errors;

struct Service {
    visibility: Visibility,
    name: Ident,
    version: u32,
    /// The options that set limits, by the names of their setters.
    limits: Vec<(Ident, Expr)>,
    has_disconnected: bool,
    /// A method's number on the wire is its position here.
    methods: Vec<Method>,
}

struct Method {
    /// The attributes that the client's method shares with the trait's.
    attributes: Vec<Attribute>,
    name: Ident,
    takes_caller: bool,
    /// The arguments that travel: all but `&self` and the caller.
    arguments: Vec<(Ident, Type)>,
    /// Whether one of them borrows from the request.
    borrows: bool,
    result: Type,
    kind: Kind,
}

enum Kind {
    Plain,
    DropWithCall,
    /// With the type of its items.
    Stream(Box<Type>),
}

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    const OPTIONS: [&str; 4] = ["version", "capacity", "max_bytes", "memory"];
    let [version, limits @ ..] = errors.options(options, OPTIONS);
    let limits = (OPTIONS[1..].iter().zip(limits))
        .filter_map(|(name, value)| Some((format_ident!("{name}"), value?)));
    let version = version.map_or(0, |version| {
        syn::parse2::<LitInt>(version.to_token_stream())
            .and_then(|number| number.base10_parse())
            .unwrap_or_else(|_| {
                errors.add(
                    version,
                    "the version is a number that fits a `u32`: `version = 2`",
                );
                0
            })
    });
    let Some(mut definition) =
        errors.item::<ItemTrait>(&item, "`#[rel4::service]` goes on a trait")
    else {
        return errors.finish(item, TokenStream::new());
    };
    let service = read::service(&mut definition, version, limits.collect(), &mut errors);
    // The lint warns that the futures may not be `Send`, which tasks need not be.
    errors.finish(
        quote!(#[allow(async_fn_in_trait)] #definition),
        generate::both_ends(&service),
    )
}
