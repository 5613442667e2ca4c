//! Internal: a record as HTML, JUnit, Markdown and terminal text.
