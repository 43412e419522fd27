//! The attribute macros of `rel4-async`. Use them through that crate, which the generated code
//! refers to as `::rel4`.
//!
//! On misuse a macro reports every mistake it finds and still emits the item, so that editors keep
//! working and the code that uses the item adds no errors of its own.

mod entry;
mod errors;
mod no_main;
mod service;

use proc_macro::TokenStream;

/// Makes an `async fn` the program's entry point.
///
/// The function takes nothing or a `rel4::Env`, and its result becomes the exit status.
///
/// | Option | Meaning |
/// |---|---|
/// | `stack = BYTES` | The size of the first thread's stack |
/// | `heap = BYTES` | The heap's first size; it grows on demand |
///
/// ```ignore
/// #[rel4::main(stack = 256 * 1024)]
/// async fn main(env: rel4::Env) -> rel4::Result<()> {
///     Ok(())
/// }
/// ```
#[proc_macro_attribute]
pub fn main(options: TokenStream, item: TokenStream) -> TokenStream {
    entry::main(options.into(), item.into()).into()
}

/// Makes an `async fn` a test that runs on the kernel.
///
/// The function takes nothing or a `rel4::Env`. `#[ignore]` and `#[should_panic]` work as they do
/// with `#[test]`.
///
/// ```ignore
/// #[rel4::test]
/// #[should_panic(expected = "out of range")]
/// async fn slicing_past_the_end_panics() {
///     let _ = &b"abc".as_slice()[..4];
/// }
/// ```
#[proc_macro_attribute]
pub fn test(options: TokenStream, item: TokenStream) -> TokenStream {
    entry::test(options.into(), item.into()).into()
}

/// Generates a client and a server from a trait of `async fn`s.
///
/// ```ignore
/// #[rel4::service(version = 2)]
/// pub trait Counter {
///     async fn add(&self, amount: u64) -> u64;
///     async fn reset(&self, caller: rel4::ipc::Caller);
/// }
/// ```
///
/// | Generated | Use |
/// |---|---|
/// | `CounterServer::serve(name, service)` | Answers the clients that connect to `name` |
/// | `CounterServer::serve_shared(name, service)` | The same, as one of several threads |
/// | `CounterClient::connect(name)` | A client of that server |
/// | `CounterClient::local(service)` | A client of an implementation in this process |
/// | `client.reconnect()` | Connects again after a restart, or when dropped calls have filled the connection |
/// | `client.add(amount)` | Calls the method, and gives `rel4::Result<u64>` |
///
/// Methods take `&self`, because calls run concurrently, and up to 16 arguments. Arguments and
/// results are owned values that implement serde's `Serialize` and `Deserialize`. A first argument
/// of type `rel4::ipc::Caller` is filled in by the server and absent from the client's method.
///
/// | In the trait | Meaning |
/// |---|---|
/// | An argument `&str` or `&[u8]` | It borrows from the server's copy of the request |
/// | `Slot`, `SharedMemory` or a generated client, in any value | The receiver gets the same right |
/// | A result `impl Stream<Item = T>` | The client gets a `rel4::service::Streaming<T>` |
/// | `#[drop_with_call]` on a method | Its handler is dropped when the client drops the call |
/// | `fn disconnected(&self, caller: Caller)` | The server calls it for each connection that has gone |
///
/// | Option | Default | Limit on |
/// |---|---|---|
/// | `capacity` | 256 | A connection's unanswered calls, and its streams |
/// | `max_bytes` | 64 KiB | The encoded arguments, result or item; at most 16 MiB |
/// | `memory` | A quarter of the process's | What the server holds for calls |
///
/// A client connects only to a server with the same trait name, the same `version` (0 if none is
/// given) and the same methods in the same order, with their types spelled alike. Argument names,
/// comments and layout do not count. The macro cannot see inside a type, so raise `version` when
/// you change the fields of one.
#[proc_macro_attribute]
pub fn service(options: TokenStream, item: TokenStream) -> TokenStream {
    service::expand(options.into(), item.into()).into()
}
