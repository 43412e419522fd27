//! Each error message, and where it points. `TRYBUILD=overwrite` records new output.

#[test]
fn misuse_is_explained() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
