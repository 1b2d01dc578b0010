//! The credentials file: a line of column names, then a line for each player.

use serde::{Deserialize, Serialize};

/// There is at least one row, and each is as long as `columns`.
#[derive(Serialize, Deserialize)]
pub struct Users {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Users {
    /// No message quotes the file, since its first line may be credentials too.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        // Spreadsheets in many countries save "CSV" with semicolons. Column names hold neither.
        let header = text.lines().find(|line| !line.trim().is_empty());
        let delimiter = header.and_then(|line| line.bytes().find(|byte| b",;\t|".contains(byte)));
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(delimiter.unwrap_or(b','))
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes());
        let (mut columns, mut rows) = (Vec::new(), Vec::new());
        for record in reader.records() {
            let record = record.map_err(|error| error.to_string())?;
            let line = record.position().map_or(0, csv::Position::line);
            let mut cells: Vec<String> = record.iter().map(String::from).collect();
            while cells.len() > columns.len() && cells.pop_if(|cell| cell.is_empty()).is_some() {}
            if cells.iter().all(String::is_empty) {
                continue;
            }
            if columns.is_empty() {
                columns = cells.iter().map(|name| name.to_lowercase()).collect();
                if (1..columns.len()).any(|n| columns[..n].contains(&columns[n])) {
                    return Err(format!("line {line}: two columns have the same name"));
                }
            } else if cells.len() == columns.len() {
                rows.push(cells);
            } else {
                return Err(format!(
                    "line {line} has {} cells, but the first line names {} columns",
                    cells.len(),
                    columns.len()
                ));
            }
        }
        if rows.is_empty() {
            return Err("it needs a line of column names, then a line for each player".into());
        }
        Ok(Self { columns, rows })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_read_the_same_however_a_spreadsheet_saves_them() {
        for text in [
            "name,token\nann,\"a,b;c\"\n",
            "\r\nName; Token;\r\n\r\nann;\"a,b;c\";\r\n;;\r\n",
            "name\ttoken\nann\ta,b;c",
        ] {
            let users = Users::parse(text).unwrap();
            assert_eq!(users.columns, ["name", "token"]);
            assert_eq!(users.rows, [["ann", "a,b;c"]]);
        }
    }

    #[test]
    fn a_bad_credentials_file_is_refused_without_being_quoted() {
        let error = |text| Users::parse(text).err().unwrap();
        assert_eq!(
            error("name,token\nann,s3cret,x\n"),
            "line 2 has 3 cells, but the first line names 2 columns"
        );
        assert!(error("name,token\n").contains("a line for each player"));
        assert!(error("a,A\n1,2\n").contains("same name"));
    }
}
