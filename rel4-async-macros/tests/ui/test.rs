use rel4_async_macros as rel4;

#[rel4::test]
mod not_a_function {}

#[rel4::test(cores = 4)]
fn options_and_not_async() {}

#[rel4::test]
#[ignore(slow)]
#[should_panic(expect = "typo")]
async fn malformed_attributes() {}

#[rel4::test]
#[should_panic(expected = 7)]
#[should_panic]
async fn repeated_attribute() {}

fn main() {}
