use std::rc::Rc;

use super::{Function, or_fail, overloads, read};
use crate::{base::quantity::Quantity, semantics::cel::value::Val};

pub(super) fn function(name: &str) -> Option<Function> {
    use Val::{Bool, Int, Quantity as Q};
    Some(match name {
        "isQuantity" => {
            overloads!(meter, [Val::String(text)] => Bool(Quantity::parse(read(text, meter)?).is_some()))
        }
        "quantity" => overloads!(meter, [Val::String(text)] => {
            let why = "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'";
            Q(Rc::new(or_fail(Quantity::parse(read(text, meter)?), why)?))
        }),
        "sign" => overloads!(_, [Q(amount)] => Int(amount.nanos.signum() as i64)),
        "isInteger" => overloads!(_, [Q(amount)] => Bool(amount.integer().is_some())),
        "asInteger" => {
            overloads!(_, [Q(amount)] => Int(or_fail(amount.integer(), "cannot convert value to integer")?))
        }
        "asApproximateFloat" => overloads!(_, [Q(amount)] => {
            Val::Double((amount.nanos / Quantity::NANOS) as f64 + (amount.nanos % Quantity::NANOS) as f64 / 1e9)
        }),
        "add" => {
            overloads!(_, [Q(a), Q(b)] => sum(a, 1, **b), [Q(a), Int(b)] => sum(a, 1, Quantity::whole(*b)))
        }
        "sub" => {
            overloads!(_, [Q(a), Q(b)] => sum(a, -1, **b), [Q(a), Int(b)] => sum(a, -1, Quantity::whole(*b)))
        }
        _ => return None,
    })
}

fn sum<'a>(left: &Quantity, sign: i128, right: Quantity) -> Val<'a> {
    Val::Quantity(Rc::new(left.plus(sign, right)))
}
