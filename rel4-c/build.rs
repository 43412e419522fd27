//! Gives the header's folder to the build scripts of dependents, as `DEP_REL4_C_INCLUDE`.

fn main() {
    println!("cargo::rerun-if-changed=include");
    let package = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo names the package's folder");
    println!("cargo::metadata=include={package}/include");
}
