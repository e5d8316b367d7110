//! The code in README.md and docs/. The simulation gate uses this file too.

use std::fs;
use std::path::Path;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd, TextMergeStream};

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("a package is inside the workspace")
}

pub struct Page {
    pub name: String,
    pub blocks: Vec<Block>,
    /// The code inside sentences and tables.
    pub spans: Vec<String>,
}

pub struct Block {
    pub language: String,
    pub text: String,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let docs = fs::read_dir(checkout().join("docs")).expect("docs/ is there");
        let mut names: Vec<_> = docs
            .map(|entry| format!("docs/{}", entry.expect("docs/ lists").file_name().display()))
            .filter(|name| name.ends_with(".md"))
            .chain(["README.md".into()])
            .collect();
        names.sort();
        names.iter().map(|name| Self::read(name)).collect()
    }

    pub fn read(name: &str) -> Self {
        let markdown = fs::read_to_string(checkout().join(name)).expect(name);
        let mut page = Self { name: name.into(), blocks: Vec::new(), spans: Vec::new() };
        let mut open = None;
        for event in TextMergeStream::new(Parser::new(&markdown)) {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    open = Some(language.into_string());
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => open = Some(String::new()),
                Event::End(TagEnd::CodeBlock) => open = None,
                Event::Text(text) => page
                    .blocks
                    .extend(open.take().map(|language| Block { language, text: text.to_string() })),
                Event::Code(span) => page.spans.push(span.into_string()),
                _ => {}
            }
        }
        page
    }

    pub fn commands(&self) -> Vec<String> {
        self.blocks.iter().flat_map(Block::commands).collect()
    }
}

impl Block {
    /// The commands of an `sh` block, each on one line and without its comment.
    pub fn commands(&self) -> Vec<String> {
        if self.language != "sh" {
            return Vec::new();
        }
        let joined = self.text.replace("\\\n", " ").replace("|\n", "|");
        let lines =
            joined.lines().map(|line| line.split_once(" # ").map_or(line, |it| it.0).trim());
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect()
    }
}
