//! The committed header is what cbindgen makes of the source, with the numbers of `rel4-sys`.

mod constants;

use std::path::Path;
use std::{env, fs};

#[test]
fn the_header_is_up_to_date() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut config = cbindgen::Config::from_file(package.join("cbindgen.toml")).unwrap();
    config.after_includes = Some(constants::all());
    let builder = cbindgen::Builder::new().with_config(config);
    let bindings = builder.with_src(package.join("src/lib.rs")).generate();
    let (mut header, path) = (Vec::new(), package.join("include/rel4.h"));
    bindings.unwrap().write(&mut header);
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    assert!(
        fs::read(path).unwrap() == header,
        "include/rel4.h is out of date: run `UPDATE_HEADER=1 cargo test -p rel4-c`"
    );
}
