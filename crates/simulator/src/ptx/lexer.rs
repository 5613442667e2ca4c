//! PTX text as tokens.

use super::{Number, Result};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Token<'a> {
    Word(&'a str),
    /// A directive or a modifier, without its dot.
    Dotted(&'a str),
    Number(&'a str),
    Text(&'a str),
    Sign(char),
    End,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    /// Just past `token`.
    position: usize,
    pub token: Token<'a>,
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Self { text, position: 0, token: Token::End };
        lexer.advance();
        lexer
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Returns the current token, and moves to the next.
    pub fn advance(&mut self) -> Token<'a> {
        let mut rest = self.text[self.position..].trim_ascii_start();
        while let Some(end) = [("//", "\n"), ("/*", "*/")].iter().find(|(start, _)| rest.starts_with(start)) {
            rest = rest[2..].split_once(end.1).map_or("", |(_, after)| after).trim_ascii_start();
        }
        let (token, length) = first_token(rest);
        self.position = self.text.len() - rest.len() + length;
        std::mem::replace(&mut self.token, token)
    }

    pub fn take(&mut self, token: Token) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    pub fn sign(&mut self, sign: char) -> bool {
        self.take(Token::Sign(sign))
    }

    pub fn expect(&mut self, sign: char) -> Result<()> {
        if self.sign(sign) { Ok(()) } else { self.unexpected() }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        let Token::Word(word) = self.token else { return self.unexpected() };
        self.advance();
        Ok(word)
    }

    pub fn unexpected<T>(&self) -> Result<T> {
        let start = self.text[..self.position].rfind('\n').map_or(0, |newline| newline + 1);
        let line: String = self.text[start..].lines().next().unwrap_or_default().trim().chars().take(120).collect();
        Err(format!("PTX that cannot be read: `{line}`"))
    }

    /// Skips to just past the next `sign`.
    pub fn skip_past(&mut self, sign: char) -> Result<()> {
        while !self.sign(sign) {
            if self.advance() == Token::End {
                return self.unexpected();
            }
        }
        Ok(())
    }

    /// Skips a `{ … }`, and returns the position just past it.
    pub fn skip_block(&mut self) -> Result<usize> {
        self.expect('{')?;
        let mut depth = 1usize;
        loop {
            let end = self.position;
            match self.advance() {
                Token::Sign('{') => depth += 1,
                Token::Sign('}') if depth == 1 => return Ok(end),
                Token::Sign('}') => depth -= 1,
                Token::End => return self.unexpected(),
                _ => {}
            }
        }
    }

    /// A literal with its signs.
    pub fn number(&mut self) -> Result<Number> {
        let mut negative = false;
        while let Token::Sign(sign @ ('-' | '+')) = self.token {
            negative ^= sign == '-';
            self.advance();
        }
        let number = match self.token {
            Token::Number(text) => literal(text),
            Token::Word("WARP_SZ") => Some(Number::Integer(32)),
            _ => None,
        };
        let Some(number) = number else { return self.unexpected() };
        self.advance();
        Ok(match number {
            _ if !negative => number,
            Number::Integer(value) => Number::Integer(value.wrapping_neg()),
            Number::Single(bits) => Number::Single(bits ^ 1 << 31),
            Number::Double(value) => Number::Double(-value),
        })
    }

    pub fn integer(&mut self) -> Result<i64> {
        match self.number()? {
            Number::Integer(value) => Ok(value),
            _ => self.unexpected(),
        }
    }

    pub fn count(&mut self) -> Result<u32> {
        u32::try_from(self.integer()?).or_else(|_| self.unexpected())
    }

    /// Any number of terms such as `+ 4 * 8`.
    pub fn offset(&mut self) -> Result<i64> {
        let mut sum = 0i64;
        while matches!(self.token, Token::Sign('+' | '-')) {
            let first = self.integer()?;
            sum = sum.wrapping_add(self.product(first)?);
        }
        Ok(sum)
    }

    pub fn product(&mut self, mut product: i64) -> Result<i64> {
        while self.sign('*') {
            product = product.wrapping_mul(self.integer()?);
        }
        Ok(product)
    }
}

fn first_token(text: &str) -> (Token<'_>, usize) {
    let bytes = text.as_bytes();
    let run = |from: usize, keep: fn(u8) -> bool| from + bytes[from..].iter().take_while(|&&byte| keep(byte)).count();
    match text.chars().next() {
        None => (Token::End, 0),
        Some('.') => {
            let mut end = run(1, in_word);
            while bytes[end..].starts_with(b"::") {
                end = run(end + 2, in_word);
            }
            (Token::Dotted(&text[1..end]), end)
        }
        Some('0'..='9') => {
            let mut end = run(1, |byte| in_word(byte) || byte == b'.');
            let decimal = bytes[..end - 1].iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
            if decimal && matches!(bytes[end - 1..], [b'e' | b'E', b'+' | b'-', ..]) {
                end = run(end + 1, in_word);
            }
            (Token::Number(&text[..end]), end)
        }
        Some('"') => match text[1..].split_once('"') {
            Some((inner, _)) => (Token::Text(inner), inner.len() + 2),
            None => (Token::Sign('"'), 1),
        },
        Some(first) if first == '%' || in_word(bytes[0]) => (Token::Word(&text[..run(1, in_word)]), run(1, in_word)),
        Some(sign) => (Token::Sign(sign), sign.len_utf8()),
    }
}

fn literal(text: &str) -> Option<Number> {
    let integer = |digits: &str, radix| {
        u64::from_str_radix(digits.trim_end_matches('U'), radix).ok().map(|value| Number::Integer(value as i64))
    };
    match text.split_at_checked(2) {
        Some(("0f" | "0F", digits)) => u32::from_str_radix(digits, 16).ok().map(Number::Single),
        Some(("0d" | "0D", digits)) => u64::from_str_radix(digits, 16).ok().map(f64::from_bits).map(Number::Double),
        Some(("0x" | "0X", digits)) => integer(digits, 16),
        Some(("0b" | "0B", digits)) => integer(digits, 2),
        _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(Number::Double),
        _ => integer(text, if text.starts_with('0') { 8 } else { 10 }),
    }
}
