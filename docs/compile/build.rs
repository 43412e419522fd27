//! Turns the Rust blocks of each page into source files, as `src/lib.rs` describes.

use std::path::{Path, PathBuf};
use std::{env, fs};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

const ROOT: &str = "../..";
const TUTORIAL: &str = "tutorial.md";

struct Block<'a> {
    /// How many lines of the page come before its code.
    line: usize,
    code: Vec<&'a str>,
    /// The file that it quotes.
    source: Option<&'a str>,
}

fn main() {
    let manual = fs::read_dir(watch("docs")).expect("the manual exists");
    let pages = manual.map(|entry| entry.expect("the manual is readable").path());
    let mut modules = String::new();
    let mut count = 0;
    for page in pages.chain([watch("README.md")]) {
        if page.extension().is_none_or(|extension| extension != "md") || !page.exists() {
            continue;
        }
        let name = page.file_name().unwrap_or_default().to_string_lossy();
        let text = fs::read_to_string(&page).expect("the page is readable");
        for (suffix, source) in sources(&name, &text) {
            let file = output(&format!("{name}{suffix}.rs"), &source);
            modules += &format!("#[path = {file:?}] mod example_{count};\n");
            count += 1;
        }
    }
    output("pages.rs", &modules);
}

fn watch(path: &str) -> PathBuf {
    println!("cargo::rerun-if-changed={ROOT}/{path}");
    Path::new(ROOT).join(path)
}

fn output(name: &str, text: &str) -> PathBuf {
    let file = Path::new(&env::var_os("OUT_DIR").expect("Cargo sets it")).join(name);
    fs::write(&file, text).expect("the build folder is writable");
    file
}

fn blocks(text: &str) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    let mut source = None;
    for (event, range) in Parser::new(text).into_offset_iter() {
        let Event::Start(tag) = event else { continue };
        let whole = text[range.clone()].trim();
        let is_rust = match tag {
            Tag::CodeBlock(CodeBlockKind::Fenced(language)) => language.starts_with("rust"),
            Tag::HtmlBlock => whole.starts_with("<!-- rust\n"),
            _ => false,
        };
        if is_rust {
            let mut code = Vec::from_iter(whole.lines().skip(1));
            code.pop();
            let line = text[..range.start].matches('\n').count() + 1;
            blocks.push(Block { line, code, source });
        }
        source = (whole.strip_prefix("<!-- from ")).and_then(|rest| rest.strip_suffix(" -->"));
    }
    blocks
}

/// The page's source files, each with what tells its name from the others'.
fn sources(page: &str, text: &str) -> Vec<(String, String)> {
    let mut files = Vec::new();
    let mut body = String::from("async fn page(env: rel4::Env) -> rel4::Result<()> {");
    let mut depth = 0;
    for block in blocks(text) {
        if let Some(source) = block.source {
            check_quotation(page, &block, source);
        } else if page == TUTORIAL && block.code.first().is_some_and(|line| is_file_name(line)) {
            continue;
        } else if block.code.first() == Some(&"#![no_std]") {
            let mut program = String::new();
            append(&mut program, &block);
            files.push((format!("-{}", block.line), program));
        } else {
            body += "{";
            append(&mut body, &block);
            depth += 1;
        }
    }
    body += &format!("{} Ok(()) }}", "}".repeat(depth));
    files.push((String::new(), body));
    files
}

fn is_file_name(line: &str) -> bool {
    line.starts_with("// ") && line.ends_with(".rs")
}

/// Puts the block's code on the lines that it has in the page.
fn append(file: &mut String, block: &Block) {
    *file += &"\n".repeat(block.line - file.matches('\n').count());
    for line in &block.code {
        // Only the root of a crate may have these.
        if !matches!(*line, "#![no_std]" | "#![no_main]") {
            *file += line;
        }
        *file += "\n";
    }
}

fn check_quotation(page: &str, block: &Block, source: &str) {
    let original = fs::read_to_string(watch(source)).unwrap_or_default();
    let mut rest = original.lines().map(str::trim);
    for (number, line) in (block.line + 1..).zip(block.code.iter().map(|line| line.trim())) {
        if !matches!(line, "" | "// ...") && !rest.any(|own| own == line) {
            return println!("cargo::error={page}:{number}: {source} does not have `{line}` here");
        }
    }
}
