//! The expressions of `key`, `stream`, `slot` and `keep`.

use fastrand::Rng;
use nanet_engine::field::{Expression, Field, MAX_LENGTH, Operator};

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let texts = [
        "u32le@0[0:30]*25+u24le@4",
        "(u64be@-8 - 0x1c) / u8@3 % 7",
        "u8le@0==1 && u16le@2<=9 || u48be@1[3:40]!=0",
        "u64le@0*u64be@1*18446744073709551615>=((1))",
    ];
    rng.choice(texts).unwrap().into()
}

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let expression: Expression = match text.parse() {
        Ok(expression) => expression,
        Err(error) => {
            let message = error.to_string();
            assert!(message.contains("^\nhelp: ") || text.len() > MAX_LENGTH, "{message}");
            return;
        }
    };
    let written = write(&expression);
    match written.parse::<Expression>() {
        Ok(again) => assert_eq!(again, expression),
        Err(error) => assert!(written.len() > MAX_LENGTH, "{error}"),
    }
    for length in 0..input.len().min(24) {
        let value = expression.evaluate(&input[..length]);
        if let Expression::Field(field) = &expression {
            assert_eq!(value, read_bit_by_bit(field, &input[..length]));
        }
    }
}

/// With every parenthesis.
fn write(expression: &Expression) -> String {
    match expression {
        Expression::Length => "length".into(),
        Expression::Number(number) => number.to_string(),
        &Expression::Field(Field { offset, from_end, bytes, is_big_endian, lowest_bit, bits }) => {
            let order = if is_big_endian { "be" } else { "le" };
            let sign = if from_end { "-" } else { "" };
            format!("u{}{order}@{sign}{offset}[{lowest_bit}:{}]", 8 * bytes, lowest_bit + bits)
        }
        Expression::Binary(operator, operands) => {
            let sign = match operator {
                Operator::Or => "||",
                Operator::And => "&&",
                Operator::Equal => "==",
                Operator::NotEqual => "!=",
                Operator::Less => "<",
                Operator::LessOrEqual => "<=",
                Operator::Greater => ">",
                Operator::GreaterOrEqual => ">=",
                Operator::Add => "+",
                Operator::Subtract => "-",
                Operator::Multiply => "*",
                Operator::Divide => "/",
                Operator::Remainder => "%",
            };
            format!("({}{sign}{})", write(&operands[0]), write(&operands[1]))
        }
    }
}

fn read_bit_by_bit(field: &Field, data: &[u8]) -> Option<i128> {
    let start = if field.from_end { data.len().checked_sub(field.offset)? } else { field.offset };
    let bytes = data.get(start..start + field.bytes)?;
    let bit = |number: u32| {
        let byte = number as usize / 8;
        let byte = if field.is_big_endian { field.bytes - 1 - byte } else { byte };
        i128::from(bytes[byte] >> (number % 8) & 1)
    };
    Some((0..field.bits).map(|number| bit(field.lowest_bit + number) << number).sum())
}
