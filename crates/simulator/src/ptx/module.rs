//! The top level of a PTX file.

use super::lexer::{Lexer, Token};
use super::{Body, Function, Linkage, Module, Result, body, declaration};

impl Module {
    pub fn parse(text: String) -> Result<Self> {
        let mut module = Self::default();
        let mut lexer = Lexer::new(&text);
        while lexer.token != Token::End {
            module.read_item(&mut lexer)?;
        }
        Ok(Self { text, ..module })
    }

    pub fn body(&self, function: &Function) -> Result<Body> {
        body::parse(&self.text[function.body.clone()], function)
    }

    fn read_item(&mut self, lexer: &mut Lexer) -> Result<()> {
        let linkage = match lexer.token {
            Token::Dotted("visible" | "weak" | "common") => Linkage::Visible,
            Token::Dotted("extern") => Linkage::External,
            _ => Linkage::Private,
        };
        if linkage != Linkage::Private {
            lexer.advance();
        }
        let Token::Dotted(directive) = lexer.token else { return lexer.unexpected() };
        if declaration::space(directive).is_some() {
            let head = declaration::head(lexer, linkage)?;
            self.variables.push(declaration::declarator(lexer, &head)?);
            while lexer.sign(',') {
                self.variables.push(declaration::declarator(lexer, &head)?);
            }
            return lexer.expect(';');
        }
        lexer.advance();
        match directive {
            "version" => drop(lexer.advance()),
            "address_size" if lexer.integer()? == 64 => {}
            "target" => {
                let digits = lexer.word()?.trim_matches(|letter: char| !letter.is_ascii_digit());
                self.target = digits.parse().or_else(|_| lexer.unexpected())?;
                while lexer.sign(',') {
                    lexer.word()?;
                }
            }
            "file" => {
                let (number, Token::Text(path)) = (lexer.count()?, lexer.advance()) else { return lexer.unexpected() };
                self.files.insert(number, path.into());
                while lexer.sign(',') {
                    lexer.integer()?;
                }
            }
            "section" => {
                lexer.advance();
                lexer.skip_block()?;
            }
            "pragma" | "alias" => lexer.skip_past(';')?,
            "entry" | "func" => self.functions.extend(function(lexer, directive == "entry", linkage)?),
            _ => return lexer.unexpected(),
        }
        Ok(())
    }
}

/// None for a prototype.
fn function(lexer: &mut Lexer, is_kernel: bool, linkage: Linkage) -> Result<Option<Function>> {
    let results = declaration::params(lexer)?;
    let (name, params) = (lexer.word()?.into(), declaration::params(lexer)?);
    let (mut max_threads, mut required_block, mut needs_clusters) = (None, None, false);
    while let Token::Dotted(directive) = lexer.token {
        lexer.advance();
        let mut sizes = [1; 3];
        for size in &mut sizes {
            if matches!(lexer.token, Token::Number(_)) {
                *size = u64::from(lexer.count()?.min(1 << 20));
                lexer.sign(',');
            }
        }
        match directive {
            "maxntid" => max_threads = Some(sizes.iter().product()),
            "reqntid" => required_block = Some(sizes),
            "reqnctapercluster" | "blocksareclusters" => needs_clusters |= sizes != [1; 3] || directive.ends_with('s'),
            "pragma" => lexer.skip_past(';')?,
            _ => {}
        }
    }
    if lexer.sign(';') {
        return Ok(None);
    }
    let start = lexer.position();
    let body = start..lexer.skip_block()? - 1;
    Ok(Some(Function { name, is_kernel, linkage, results, params, max_threads, required_block, needs_clusters, body }))
}
