use rel4_async_macros as rel4;

#[rel4::main]
struct NotAFunction;

#[rel4::main(stak = 1, heap, stack = 1, stack = 2)]
async fn bad_options() {}

#[rel4::main(4096)]
async fn unnamed_option() {}

#[rel4::main]
fn not_async() {}

#[rel4::main]
async unsafe fn everything_at_once<T>(_env: T, _more: u8) {}

// The items are still there, so using them adds no errors.
fn main() {
    let _ = (NotAFunction, bad_options(), unnamed_option(), not_async());
}
