//! The client and the server, as thin layers over `rel4::__private::service`.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::Ident;
use syn::ext::IdentExt;

use super::{Kind, Method, Service, protocol};

pub(super) fn both_ends(service: &Service) -> TokenStream {
    let Service {
        visibility, name, ..
    } = service;
    let runtime = quote!(::rel4::__private::service);
    let protocol = protocol::number(service);
    let client = format_ident!("{name}Client");
    let server = format_ident!("{name}Server");
    let client_name = client.to_string();
    let client_doc = format!(
        "A client of the [`{}`] service. Clones share one connection.",
        name.unraw()
    );
    let server_doc = format!("The server of the [`{}`] service.", name.unraw());

    let call = Ident::new("call", Span::mixed_site());
    let numbered = || (0u32..).zip(&service.methods);
    let client_methods = numbered().map(|(number, method)| client_method(service, number, method));
    let arms = numbered().map(|(number, method)| {
        let handler = handler(service, method, &call);
        quote!(#number => #handler)
    });
    let kinds = service.methods.iter().map(|method| match method.kind {
        Kind::Plain => quote!(Plain),
        Kind::DropWithCall => quote!(DropWithCall),
        Kind::Stream(_) => quote!(Stream),
    });
    let limits = service
        .limits
        .iter()
        .map(|(setter, value)| quote!(.#setter(#value)));
    let disconnected = service.has_disconnected.then(|| {
        quote! {
            const WANTS_DISCONNECTS: ::core::primitive::bool = true;

            fn disconnected(&self, caller: ::rel4::ipc::Caller) {
                <__Service as #name>::disconnected(&self.0, caller)
            }
        }
    });
    // It was an ordinary method in the first release, so this cannot be an error.
    let mistaken = (service.methods.iter()).find(|method| {
        method.name == "disconnected" && method.takes_caller && method.arguments.is_empty()
    });
    let warning = mistaken.map(|method| {
        let usage = quote_spanned!(method.name.span()=> ASYNC_DISCONNECTED);
        quote! {
            const _: () = {
                #[deprecated = "this is an ordinary method, which any client can call. To learn when a client has gone, leave out `async`"]
                const ASYNC_DISCONNECTED: () = ();
                #usage
            };
        }
    });
    let serde = quote!(::rel4::__private::serde);

    // A program usually uses one end only, hence `dead_code`.
    quote! {
        #[doc = #client_doc]
        #[derive(::core::clone::Clone)]
        #[allow(dead_code)]
        #visibility struct #client {
            stub: #runtime::Stub,
        }

        #[doc = #server_doc]
        #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
        #[allow(dead_code)]
        #visibility struct #server;

        #warning

        #[allow(dead_code, deprecated, clippy::too_many_arguments)]
        const _: () = {
            const __SPEC: &#runtime::Spec = &#runtime::Spec::new(#protocol, &[#(#runtime::Kind::#kinds),*]) #(#limits)*;

            struct __Dispatcher<S>(S);

            impl<__Service: #name + 'static> #runtime::Dispatch for __Dispatcher<__Service> {
                const SPEC: &'static #runtime::Spec = __SPEC;

                #disconnected

                fn dispatch(&self, #call: &mut #runtime::Call) -> impl ::core::future::Future<Output = ::rel4::Result<()>> {
                    // Only as an argument can a block have this attribute, which is for its `poll`.
                    ::core::convert::identity(#[inline(always)] async move {
                        match #call.method() {
                            #(#arms)*
                            _ => ::core::result::Result::Err(#call.unknown_method()),
                        }
                    })
                }
            }

            impl #client {
                /// Connects to the server called `name`. Fails if it speaks another version.
                #visibility async fn connect(name: &::core::primitive::str) -> ::rel4::Result<Self> {
                    let stub = #runtime::Stub::connect(name, __SPEC).await?;
                    ::core::result::Result::Ok(Self { stub })
                }

                /// Connects to the same server again, after it has been restarted, or after dropped calls
                /// have taken all the room for new ones.
                #visibility async fn reconnect(&self) -> ::rel4::Result<()> {
                    self.stub.reconnect().await
                }

                /// A client that calls `service` in this process, without IPC.
                #visibility fn local(service: impl #name + 'static) -> Self {
                    Self { stub: #runtime::Stub::local(__Dispatcher(service)) }
                }

                #(#client_methods)*
            }

            impl ::core::fmt::Debug for #client {
                fn fmt(&self, formatter: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    formatter.debug_struct(#client_name).finish_non_exhaustive()
                }
            }

            /// It can be passed in the arguments and results of services.
            impl #serde::Serialize for #client {
                fn serialize<S: #serde::Serializer>(&self, serializer: S) -> ::core::result::Result<S::Ok, S::Error> {
                    self.stub.serialize(serializer)
                }
            }

            impl<'de> #serde::Deserialize<'de> for #client {
                fn deserialize<D: #serde::Deserializer<'de>>(deserializer: D) -> ::core::result::Result<Self, D::Error> {
                    #runtime::Stub::deserialize(deserializer, __SPEC).map(|stub| Self { stub })
                }
            }

            impl #server {
                /// Answers the clients that connect to `name`. Returns only with an error.
                ///
                /// A handler that is waiting when its client's connection closes is dropped.
                #visibility async fn serve(
                    name: &::core::primitive::str,
                    service: impl #name + 'static,
                ) -> ::rel4::Result<::core::convert::Infallible> {
                    #runtime::serve(name, false, __Dispatcher(service)).await
                }

                /// Like [`serve`](Self::serve), as one of several servers of `name`, usually one on each
                /// thread. Each new client goes to the one that has the fewest.
                #visibility async fn serve_shared(
                    name: &::core::primitive::str,
                    service: impl #name + 'static,
                ) -> ::rel4::Result<::core::convert::Infallible> {
                    #runtime::serve(name, true, __Dispatcher(service)).await
                }
            }
        };
    }
}

fn client_method(service: &Service, number: u32, method: &Method) -> TokenStream {
    let Method {
        attributes,
        name,
        result,
        ..
    } = method;
    let visibility = &service.visibility;
    let (names, types): (Vec<_>, Vec<_>) = method.arguments.iter().cloned().unzip();
    let doc = format!(" Calls [`{}::{}`].", service.name.unraw(), name.unraw());
    let (result, action) = match &method.kind {
        Kind::Stream(item) => (quote!(::rel4::service::Streaming<#item>), quote!(open)),
        _ => (quote!(#result), quote!(call)),
    };
    quote! {
        #(#attributes)*
        #[doc = ""]
        #[doc = #doc]
        #visibility async fn #name(&self, #(#names: #types),*) -> ::rel4::Result<#result> {
            self.stub.#action(__SPEC, #number, &(#(#names,)*)).await
        }
    }
}

/// A block that decodes the arguments of `call`, awaits the service's method, and passes its result on.
fn handler(service: &Service, method: &Method, call: &Ident) -> TokenStream {
    let (service, name) = (&service.name, &method.name);
    let [caller, outlet, token, value] =
        ["caller", "outlet", "token", "value"].map(|name| Ident::new(name, Span::mixed_site()));
    let (find_caller, pass_caller) = (method.takes_caller)
        .then(|| (quote!(let #caller = #call.caller();), quote!(#caller,)))
        .unzip();
    let (names, types): (Vec<_>, Vec<_>) = method.arguments.iter().cloned().unzip();
    let decode = if method.borrows {
        quote!(decode_borrowed)
    } else {
        quote!(decode)
    };
    let result = quote!(<__Service as #service>::#name(&self.0, #pass_caller #(#names),*).await);
    match method.kind {
        Kind::Stream(_) => quote!({
            #find_caller
            let #outlet = #call.outlet();
            let (#token, (#(#names,)*)) = #call.#decode::<(_, (#(#types,)*))>()?;
            #outlet.start(|| async { #outlet.run(#token, #result).await }).await
        }),
        _ => quote!({
            #find_caller
            let (#(#names,)*) = #call.#decode::<(#(#types,)*)>()?;
            let #value = #result;
            // Taken apart, or the common case too would copy the bytes of an error.
            #call.encode(&#value)?;
            ::core::result::Result::Ok(())
        }),
    }
}
