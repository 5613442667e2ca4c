//! A function's statements, with every name resolved by its scope.

use super::lexer::{Lexer, Token};
use super::{Body, Function, Instruction, Linkage, Location, Number, Operand, Result, Space, declaration};
use std::collections::HashMap;

const MAX_NESTING: usize = 4;

#[derive(Default)]
struct Scope<'a> {
    parent: usize,
    names: HashMap<String, Operand>,
    /// `%r<9>`, as its prefix, count and width. Each register is made when it is first named.
    families: Vec<(String, u32, u32)>,
    labels: HashMap<&'a str, usize>,
    tables: HashMap<&'a str, Vec<&'a str>>,
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    body: Body,
    scopes: Vec<Scope<'a>>,
    scope: usize,
    /// Each branch and its scope, since a label may come later.
    branches: Vec<(usize, usize)>,
    location: Option<usize>,
    /// The latest location at each file, line and column.
    positions: HashMap<[u32; 3], usize>,
}

pub fn parse(text: &str, function: &Function) -> Result<Body> {
    let mut parser = Parser {
        lexer: Lexer::new(text),
        body: Body::default(),
        scopes: vec![Scope::default()],
        scope: 0,
        branches: Vec::new(),
        location: None,
        positions: HashMap::new(),
    };
    for variable in function.results.iter().chain(&function.params) {
        if variable.space != Space::Param {
            return Err(format!("a parameter in a register, in {}", function.name));
        }
        parser.declare(variable.clone());
    }
    while parser.lexer.token != Token::End {
        parser.statement()?;
    }
    // Control may fall off the end, and a label may stand there.
    let location = parser.location;
    parser.body.instructions.push(Instruction { guard: None, name: "ret".into(), operands: Vec::new(), location });
    parser.resolve_branches()?;
    Ok(parser.body)
}

impl<'a> Parser<'a> {
    fn statement(&mut self) -> Result<()> {
        match self.lexer.token {
            Token::Sign('{') => {
                self.scopes.push(Scope { parent: self.scope, ..Scope::default() });
                self.scope = self.scopes.len() - 1;
            }
            Token::Sign('}') => self.scope = self.scopes[self.scope].parent,
            Token::Sign(';') => {}
            Token::Dotted("loc") => return self.read_location(),
            Token::Dotted("pragma") => return self.lexer.skip_past(';'),
            Token::Dotted(_) => return self.read_declaration(),
            _ => return self.read_instruction(),
        }
        self.lexer.advance();
        Ok(())
    }

    fn read_location(&mut self) -> Result<()> {
        self.lexer.advance();
        let position = |lexer: &mut Lexer| Ok::<_, String>([lexer.count()?, lexer.count()?, lexer.count()?]);
        let (own @ [file, line, _], mut caller) = (position(&mut self.lexer)?, None);
        while self.lexer.sign(',') {
            if self.lexer.word()? == "inlined_at" {
                let call @ [file, line, _] = position(&mut self.lexer)?;
                caller = Some(*self.positions.entry(call).or_insert_with(|| {
                    self.body.locations.push(Location { file, line, caller: None });
                    self.body.locations.len() - 1
                }));
            } else {
                self.lexer.advance();
                self.lexer.offset()?;
            }
        }
        // Line 0 marks code that stands for several lines.
        if line != 0 {
            self.location = Some(self.body.locations.len());
            self.positions.insert(own, self.body.locations.len());
            self.body.locations.push(Location { file, line, caller });
        }
        Ok(())
    }

    fn read_declaration(&mut self) -> Result<()> {
        let head = declaration::head(&mut self.lexer, Linkage::Private)?;
        loop {
            let variable = declaration::declarator(&mut self.lexer, &head)?;
            if head.space == Space::Register && self.lexer.sign('<') {
                self.scopes[self.scope].families.push((variable.name, self.lexer.count()?, head.element.bits));
                self.lexer.expect('>')?;
            } else {
                self.declare(variable);
            }
            if !self.lexer.sign(',') {
                return self.lexer.expect(';');
            }
        }
    }

    fn declare(&mut self, variable: super::Variable) {
        let names = &mut self.scopes[self.scope].names;
        if variable.space == Space::Register {
            names.insert(variable.name, Operand::Register(self.body.registers.len()));
            self.body.registers.push(variable.element.bits);
        } else {
            names.insert(variable.name.clone(), Operand::Variable(self.body.variables.len()));
            self.body.variables.push(variable);
        }
    }

    fn read_instruction(&mut self) -> Result<()> {
        let guard = if self.lexer.sign('@') {
            let negated = self.lexer.sign('!');
            let name = self.lexer.word()?;
            Some(if negated { Operand::Not(self.resolve(name).into()) } else { self.resolve(name) })
        } else {
            None
        };
        let opcode = self.lexer.word()?;
        if guard.is_none() && self.lexer.sign(':') {
            return self.read_label(opcode);
        }
        let name = self.with_suffixes(opcode);
        let mut operands = Vec::new();
        while !self.lexer.sign(';') {
            if !operands.is_empty() {
                self.lexer.expect(',')?;
            }
            let first = self.operand(0)?;
            operands.push(if self.lexer.sign('|') { Operand::List(vec![first, self.operand(0)?]) } else { first });
        }
        if matches!(opcode, "bra" | "brx") {
            self.branches.push((self.body.instructions.len(), self.scope));
        }
        self.body.instructions.push(Instruction { guard, name, operands, location: self.location });
        Ok(())
    }

    fn read_label(&mut self, label: &'a str) -> Result<()> {
        let scope = &mut self.scopes[self.scope];
        match self.lexer.token {
            Token::Dotted("callprototype" | "calltargets") => return self.lexer.skip_past(';'),
            Token::Dotted("branchtargets") => {
                self.lexer.advance();
                while !self.lexer.sign(';') {
                    scope.tables.entry(label).or_default().push(self.lexer.word()?);
                    self.lexer.sign(',');
                }
            }
            _ => drop(scope.labels.insert(label, self.body.instructions.len())),
        }
        Ok(())
    }

    fn with_suffixes(&mut self, word: &str) -> String {
        let mut name = word.to_owned();
        while let Token::Dotted(suffix) = self.lexer.token {
            name.extend([".", suffix]);
            self.lexer.advance();
        }
        name
    }

    fn operand(&mut self, depth: usize) -> Result<Operand> {
        if depth > MAX_NESTING {
            return self.lexer.unexpected();
        }
        match self.lexer.token {
            Token::Sign(open @ ('{' | '(' | '[')) => {
                self.lexer.advance();
                let close = if open == '(' { ')' } else { (open as u8 + 2) as char };
                let mut items = Vec::new();
                while !self.lexer.sign(close) {
                    items.push(self.operand(depth + 1)?);
                    self.lexer.sign(',');
                }
                Ok(match (open, items.as_slice()) {
                    ('[', [offset @ Operand::Offset(..)]) => offset.clone(),
                    ('[', [base]) => Operand::Offset(base.clone().into(), 0),
                    _ => Operand::List(items),
                })
            }
            Token::Sign('!') => {
                self.lexer.advance();
                Ok(Operand::Not(self.operand(depth + 1)?.into()))
            }
            Token::Word(word) if word != "WARP_SZ" => {
                self.lexer.advance();
                let name = self.with_suffixes(word);
                let base = self.resolve(&name);
                Ok(match self.lexer.offset()? {
                    0 => base,
                    offset => Operand::Offset(base.into(), offset),
                })
            }
            _ => Ok(Operand::Number(match self.lexer.number()? {
                Number::Integer(first) => {
                    Number::Integer(self.lexer.product(first)?.wrapping_add(self.lexer.offset()?))
                }
                float => float,
            })),
        }
    }

    fn enclosing(&self, scope: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(scope), |&scope| (scope != 0).then(|| self.scopes[scope].parent))
    }

    fn resolve(&mut self, name: &str) -> Operand {
        let mut family = None;
        for index in self.enclosing(self.scope) {
            let scope = &self.scopes[index];
            if let Some(known) = scope.names.get(name) {
                return known.clone();
            }
            let number = |prefix: &str| name.strip_prefix(prefix)?.parse::<u32>().ok();
            let mut families = scope.families.iter();
            if let Some(found) = families.find(|(prefix, count, _)| number(prefix).is_some_and(|n| n < *count)) {
                family = Some((index, found.2));
                break;
            }
        }
        let Some((scope, bits)) = family else {
            return if name == "_" { Operand::Sink } else { Operand::Symbol(name.into()) };
        };
        let register = Operand::Register(self.body.registers.len());
        self.body.registers.push(bits);
        self.scopes[scope].names.insert(name.into(), register.clone());
        register
    }

    fn resolve_branches(&mut self) -> Result<()> {
        for (index, scope) in std::mem::take(&mut self.branches) {
            let scopes = || self.enclosing(scope).map(|scope| &self.scopes[scope]);
            let label = |name: &str| scopes().find_map(|scope| scope.labels.get(name)).copied().map(Operand::Label);
            let Some(Operand::Symbol(name)) = self.body.instructions[index].operands.last() else {
                return Err("a branch has no label".into());
            };
            let target = match scopes().find_map(|scope| scope.tables.get(name.as_str())) {
                Some(table) => table.iter().map(|name| label(name)).collect::<Option<_>>().map(Operand::List),
                None => label(name),
            };
            let target = target.ok_or_else(|| format!("the label {name} is missing"))?;
            let operands = &mut self.body.instructions[index].operands;
            operands.pop();
            operands.push(target);
        }
        Ok(())
    }
}
