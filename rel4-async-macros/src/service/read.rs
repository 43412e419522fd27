//! Checking that a trait can be a service.

use proc_macro2::Span;
use quote::format_ident;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{
    Expr, FnArg, GenericArgument, Ident, ItemTrait, Meta, Pat, PathArguments, ReturnType,
    Signature, TraitItem, TraitItemFn, Type, TypeParamBound, TypeReference, parse_quote,
};

use super::{Kind, Method, Service};
use crate::errors::Errors;

/// Names that the client type already has.
const RESERVED: [&str; 4] = ["clone", "connect", "local", "reconnect"];

/// The longest tuple that serde handles.
const MAX_ARGUMENTS: usize = 16;

const DROP_WITH_CALL: &str = "drop_with_call";

/// Takes our attributes off the trait's methods.
pub(super) fn service(
    definition: &mut ItemTrait,
    version: u32,
    limits: Vec<(Ident, Expr)>,
    errors: &mut Errors,
) -> Service {
    if let Some(unsafety) = definition.unsafety {
        errors.add(unsafety, "a service cannot be an `unsafe` trait");
    }
    if !definition.generics.params.is_empty() {
        errors.add(&definition.generics, "a service cannot be generic");
    }
    let (mut methods, mut has_disconnected) = (Vec::new(), false);
    if definition
        .items
        .iter()
        .all(|item| matches!(item, TraitItem::Fn(function) if is_disconnected(&function.sig)))
    {
        errors.add(&definition.ident, "a service needs at least one `async fn`");
    }
    for item in &mut definition.items {
        match item {
            TraitItem::Fn(function) if is_disconnected(&function.sig) => {
                check_disconnected(&function.sig, errors);
                has_disconnected = true;
            }
            TraitItem::Fn(function) => methods.push(method(function, errors)),
            other => errors.add(other, "a service holds only `async fn` methods"),
        }
    }
    Service {
        visibility: definition.vis.clone(),
        name: definition.ident.clone(),
        version,
        limits,
        has_disconnected,
        methods,
    }
}

/// An `async fn` of this name is an ordinary method.
fn is_disconnected(signature: &Signature) -> bool {
    signature.ident == "disconnected" && signature.asyncness.is_none()
}

fn check_disconnected(signature: &Signature, errors: &mut Errors) {
    let inputs = Vec::from_iter(&signature.inputs);
    let takes_caller =
        matches!(inputs[..], [FnArg::Receiver(_), FnArg::Typed(input)] if is_caller(&input.ty));
    if !takes_caller || !matches!(signature.output, ReturnType::Default) {
        errors.add(
            signature,
            "this must be `fn disconnected(&self, caller: Caller)`",
        );
    }
}

/// The `T` of `impl Stream<Item = T>`.
fn stream_item(ty: &Type) -> Option<&Type> {
    let opaque = match ty {
        Type::Group(group) => return stream_item(&group.elem),
        Type::ImplTrait(opaque) => opaque,
        _ => return None,
    };
    opaque.bounds.iter().find_map(|bound| {
        let TypeParamBound::Trait(bound) = bound else {
            return None;
        };
        let last = bound
            .path
            .segments
            .last()
            .filter(|last| last.ident == "Stream")?;
        match &last.arguments {
            PathArguments::AngleBracketed(list) => match list.args.first()? {
                GenericArgument::AssocType(item) if item.ident == "Item" => Some(&item.ty),
                _ => None,
            },
            _ => None,
        }
    })
}

fn method(function: &mut TraitItemFn, errors: &mut Errors) -> Method {
    let is_ours = |attribute: &mut syn::Attribute| matches!(&attribute.meta, Meta::Path(path) if path.is_ident(DROP_WITH_CALL));
    let drops_with_call = function.attrs.extract_if(.., is_ours).count() != 0;
    let mut attributes = Vec::new();
    for attribute in &function.attrs {
        let path = attribute.path();
        if path.is_ident("cfg") {
            errors.add(
                attribute,
                "a service method cannot be conditional: both ends need the same methods",
            );
        } else if path.is_ident("doc") || path.is_ident("deprecated") {
            attributes.push(syn::Attribute {
                style: syn::AttrStyle::Outer,
                ..attribute.clone()
            });
        }
    }
    let signature = &function.sig;
    check_signature(signature, errors);

    let (mut takes_caller, mut borrows) = (false, false);
    let mut arguments = Vec::new();
    let inputs = signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(input) => Some(input),
        FnArg::Receiver(_) => None,
    });
    for (index, input) in inputs.enumerate() {
        if is_caller(&input.ty) {
            takes_caller = true;
            if index > 0 {
                errors.add(input, "the `Caller` must come right after `&self`");
            }
            continue;
        }
        if arguments.len() == MAX_ARGUMENTS {
            errors.add(input, format!("a service method takes at most {MAX_ARGUMENTS} arguments; group them in a struct"));
        }
        MessageCheck {
            errors,
            borrows: Some(&mut borrows),
        }
        .visit_type(&input.ty);
        let name = match &*input.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument_{index}", span = Span::mixed_site()),
        };
        arguments.push((name, (*input.ty).clone()));
    }

    let result = match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, result) => (**result).clone(),
    };
    let item = stream_item(&result);
    MessageCheck {
        errors,
        borrows: None,
    }
    .visit_type(item.unwrap_or(&result));
    let kind = match item {
        Some(item) => Kind::Stream(Box::new(item.clone())),
        None if drops_with_call => Kind::DropWithCall,
        None => Kind::Plain,
    };
    Method {
        attributes,
        name: signature.ident.clone(),
        takes_caller,
        arguments,
        borrows,
        result,
        kind,
    }
}

fn check_signature(signature: &Signature, errors: &mut Errors) {
    let name = &signature.ident;
    if RESERVED.iter().any(|reserved| name.unraw() == reserved) {
        errors.add(
            name,
            format!("the generated client has its own `{name}`; give this method another name"),
        );
    }
    if signature.asyncness.is_none() {
        errors.add(signature.fn_token, "a service method must be an `async fn`");
    }
    if let Some(unsafety) = signature.unsafety {
        errors.add(
            unsafety,
            "a service method cannot be `unsafe`: any client may call it",
        );
    }
    if !signature.generics.params.is_empty() {
        errors.add(&signature.generics, "a service method cannot be generic");
    }
    match signature.receiver() {
        None => errors.add(name, "a service method takes `&self` first"),
        Some(receiver) if matches!(&*receiver.ty, Type::Reference(to) if to.mutability.is_none()) => {}
        Some(receiver) => errors.add(
            receiver,
            "a service method takes `&self`, because calls run concurrently; keep state in a `Cell` or `RefCell`",
        ),
    }
}

/// A macro sees only spelling, so this accepts each way to shorten `rel4::ipc::Caller`.
fn is_caller(ty: &Type) -> bool {
    match ty {
        Type::Group(group) => is_caller(&group.elem),
        Type::Path(ty) => {
            let written = ty.path.segments.iter().rev();
            written
                .zip(["Caller", "ipc"])
                .all(|(segment, name)| segment.ident == name)
        }
        _ => false,
    }
}

/// Reports the parts of a type that cannot travel between processes.
struct MessageCheck<'a> {
    errors: &'a mut Errors,
    /// For an argument, which may borrow: set if it does.
    borrows: Option<&'a mut bool>,
}

/// Whether it is `&str` or `&[u8]`.
fn can_borrow(reference: &TypeReference) -> bool {
    let is = |ty: &Type, name| matches!(ty, Type::Path(ty) if ty.path.is_ident(name));
    let is_text_or_bytes = match &*reference.elem {
        Type::Slice(slice) => is(&slice.elem, "u8"),
        other => is(other, "str"),
    };
    is_text_or_bytes && reference.mutability.is_none() && reference.lifetime.is_none()
}

impl Visit<'_> for MessageCheck<'_> {
    fn visit_type(&mut self, ty: &Type) {
        let message = match (ty, &mut self.borrows) {
            (Type::Reference(reference), Some(borrows)) if can_borrow(reference) => {
                return **borrows = true;
            }
            (Type::Reference(_) | Type::Ptr(_), Some(_)) => {
                "of references and pointers, only `&str` and `&[u8]` can cross to another process; use an owned type"
            }
            (Type::Reference(_) | Type::Ptr(_), None) => {
                "a result cannot borrow; use an owned type such as `String` or `Vec<u8>`"
            }
            (Type::ImplTrait(_), None) if stream_item(ty).is_some() => {
                "a stream must be the whole result; to fail, make its items `Result`s"
            }
            (Type::ImplTrait(_), _) => "the client needs a concrete type here, not `impl Trait`",
            (Type::Path(path), _)
                if path
                    .path
                    .segments
                    .first()
                    .is_some_and(|first| first.ident == "Self") =>
            {
                "the client needs a concrete type here, not `Self`"
            }
            _ => return visit::visit_type(self, ty),
        };
        self.errors.add(ty, message);
    }
}
