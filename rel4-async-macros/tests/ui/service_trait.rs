use rel4_async_macros as rel4;

#[rel4::service]
struct NotATrait;

#[rel4::service(version = "two", name = "empty")]
trait Empty {}

#[rel4::service(version = 4294967296)]
unsafe trait Store<T> {
    type Key;
    const LIMIT: usize;
    async fn len(&self) -> u64;
}

// The trait is still there, so implementing it adds no errors.
impl Empty for NotATrait {}

fn main() {}
