//! The test cases in the JUnit reports that a test prints or writes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

/// A larger file is taken for data.
const LARGEST: u64 = 64 << 20;

#[derive(Debug, Default, PartialEq)]
pub(super) struct TestCases {
    pub passed: BTreeSet<String>,
    pub failed: BTreeSet<String>,
}

impl TestCases {
    /// Takes what it can from any text. A report that a crash cut short still has its first cases.
    pub fn read(&mut self, text: &str) {
        let Some(start) = text.find("<testsuite") else { return };
        let (mut reader, mut open) = (Reader::from_str(&text[start..]), None);
        reader.config_mut().expand_empty_elements = true;
        loop {
            match reader.read_event() {
                Ok(Event::Start(element)) => match element.name().as_ref() {
                    b"testcase" => open = name(&element),
                    b"failure" | b"error" => self.failed.extend(open.take()),
                    b"skipped" => open = None,
                    _ => {}
                },
                Ok(Event::End(element)) if element.name().as_ref() == b"testcase" => self.passed.extend(open.take()),
                Ok(Event::Eof) | Err(_) => return,
                Ok(_) => {}
            }
        }
    }

    pub fn read_files<'a>(&mut self, root: &Path, written: impl Iterator<Item = &'a PathBuf>) {
        for file in written.filter(|path| path.extension().is_some_and(|it| it == "xml")).map(|path| root.join(path)) {
            if file.metadata().is_ok_and(|found| found.is_file() && found.len() <= LARGEST) {
                self.read(&String::from_utf8_lossy(&fs::read(file).unwrap_or_default()));
            }
        }
    }
}

/// `None` for a case that was disabled. CTest repeats the name as the class, and doctest gives the file's path.
fn name(case: &BytesStart<'_>) -> Option<String> {
    let value = |key: &str| {
        let raw = case.try_get_attribute(key).ok()??.value;
        Some(quick_xml::escape::unescape(&String::from_utf8_lossy(&raw)).ok()?.into_owned())
    };
    let name = value("name").filter(|_| !matches!(value("status").as_deref(), Some("notrun" | "disabled")))?;
    let class = value("classname").filter(|class| *class != name && !class.is_empty() && !class.contains('/'));
    Some(class.map(|class| format!("{class}.{name}")).unwrap_or(name))
}

#[test]
fn cases_are_told_apart_among_other_output_and_up_to_a_cut() {
    let mut cases = TestCases::default();
    cases.read(
        r#"CHECK(a < b) <testsuites><testsuite><testcase classname="Moe" name="a &amp; b"/>
        <testcase classname="/src/t.cpp" name="wide"><failure message="x"/><failure/></testcase>
        <testcase name="gpu"><skipped/></testcase><testcase name="off" status="notrun"/>
        <testcase classname="t" name="t"><system-out><![CDATA[<failure>]]></system-out></testcase><testcase name="cut"#,
    );
    let set = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
    assert_eq!(cases, TestCases { passed: set(&["Moe.a & b", "t"]), failed: set(&["wide"]) });
}
