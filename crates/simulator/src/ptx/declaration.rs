//! Declarations of variables, parameters and registers.

use super::lexer::{Lexer, Token};
use super::{Initial, Linkage, Number, Result, Space, Type, Variable};

const MAX_BYTES: u64 = 1 << 40;

pub fn space(name: &str) -> Option<Space> {
    Some(match name {
        "reg" => Space::Register,
        "param" => Space::Param,
        "local" => Space::Local,
        "shared" => Space::Shared,
        "const" => Space::Const,
        "global" => Space::Global,
        _ => return None,
    })
}

/// All that precedes the name, as a variable of one element.
pub fn head(lexer: &mut Lexer, linkage: Linkage) -> Result<Variable> {
    let (mut first_space, mut element, mut align, mut vector) = (None, None, None, 1);
    let (mut managed, mut pointer) = (false, false);
    while let Token::Dotted(word) = lexer.token {
        lexer.advance();
        match word {
            // What follows describes the memory that a parameter points to.
            "ptr" => pointer = true,
            "align" if pointer => drop(lexer.count()?),
            "align" => align = Some(u64::from(lexer.count()?)),
            "v2" => vector = 2,
            "v4" => vector = 4,
            "attribute" => {
                lexer.expect('(')?;
                managed = lexer.token == Token::Dotted("managed");
                lexer.skip_past(')')?;
            }
            // Only instructions that cannot be run use these handles.
            "texref" | "samplerref" | "surfref" => element = Some(Type::B64),
            _ if space(word).is_some() => first_space = first_space.or(space(word)),
            _ if Type::named(word).is_some() => element = Type::named(word),
            _ => return lexer.unexpected(),
        }
    }
    let (Some(space), Some(element)) = (first_space, element) else { return lexer.unexpected() };
    let bytes = u64::from(element.bytes()) * vector;
    let align = align.unwrap_or(bytes);
    if !align.is_power_of_two() || align > 1 << 16 || space == Space::Register && vector > 1 {
        return lexer.unexpected();
    }
    Ok(Variable { name: String::new(), space, linkage, element, bytes, align, managed, initial: Vec::new() })
}

/// The name, the dimensions and the initial values.
pub fn declarator(lexer: &mut Lexer, head: &Variable) -> Result<Variable> {
    let mut variable = Variable { name: lexer.word()?.into(), ..head.clone() };
    let (mut dimensions, mut open) = (0, false);
    while lexer.sign('[') {
        dimensions += 1;
        open |= lexer.token == Token::Sign(']');
        let length = if lexer.token == Token::Sign(']') { 0 } else { lexer.integer()? as u64 };
        variable.bytes = variable.bytes.saturating_mul(length);
        lexer.expect(']')?;
    }
    if lexer.sign('=') {
        let braced = lexer.sign('{');
        while variable.initial.is_empty() || braced && lexer.sign(',') {
            variable.initial.push(initial(lexer)?);
        }
        if braced {
            lexer.expect('}')?;
        }
    }
    let initial_bytes = variable.initial.len() as u64 * u64::from(variable.element.bytes());
    if open && dimensions == 1 {
        variable.bytes = initial_bytes;
    }
    if variable.bytes > MAX_BYTES || initial_bytes > variable.bytes { lexer.unexpected() } else { Ok(variable) }
}

fn initial(lexer: &mut Lexer) -> Result<Initial> {
    if matches!(lexer.token, Token::Word(_)) {
        return address(lexer, u64::MAX);
    }
    match lexer.number()? {
        Number::Integer(mask) if lexer.sign('(') => {
            let address = address(lexer, mask as u64)?;
            lexer.expect(')').map(|()| address)
        }
        number => Ok(Initial::Number(number)),
    }
}

fn address(lexer: &mut Lexer, mask: u64) -> Result<Initial> {
    let mut symbol = lexer.word()?;
    if symbol == "generic" && lexer.sign('(') {
        symbol = lexer.word()?;
        lexer.expect(')')?;
    }
    Ok(Initial::Address { symbol: symbol.into(), offset: lexer.offset()?, mask })
}

/// A list in parentheses, if one follows.
pub fn params(lexer: &mut Lexer) -> Result<Vec<Variable>> {
    let mut params = Vec::new();
    if lexer.sign('(') {
        while !lexer.sign(')') {
            let head = head(lexer, Linkage::Private)?;
            params.push(declarator(lexer, &head)?);
            lexer.sign(',');
        }
    }
    Ok(params)
}
