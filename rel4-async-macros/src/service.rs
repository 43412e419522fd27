//! `#[rel4::service]`: read the trait, name its protocol, generate both ends.

mod generate;
mod protocol;
mod read;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Attribute, Ident, ItemTrait, LitInt, Type, Visibility};

use crate::errors::Errors;

struct Service {
    visibility: Visibility,
    name: Ident,
    version: u32,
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
    result: Type,
}

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let [version] = errors.options(options, ["version"]);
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
    let Some(definition) = errors.item::<ItemTrait>(&item, "`#[rel4::service]` goes on a trait")
    else {
        return errors.finish(item, TokenStream::new());
    };
    let service = read::service(&definition, version, &mut errors);
    // The lint warns that the futures may not be `Send`, which tasks need not be.
    errors.finish(
        quote!(#[allow(async_fn_in_trait)] #item),
        generate::both_ends(&service),
    )
}
