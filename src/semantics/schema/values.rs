//! OpenAPI's checks on values.

use std::cmp::Ordering;

use serde_json::{Map, Number, Value};

use super::{
    Node, Type,
    constraints::{Format, Limit, NumericFormat},
    correlate::OldItems,
    path::Path,
    validate::{MAX_CAUSES, Scope},
};
use crate::{
    base::error::Cause,
    semantics::{codec::go_float, version::KubernetesVersion},
};

/// Checks `new` against `node`, letting pass whatever is the same in `old`.
pub(super) fn check(
    node: &Node,
    new: &Value,
    old: Option<&Value>,
    scope: Scope,
    kubernetes: KubernetesVersion,
    causes: &mut Vec<Cause>,
) {
    let mut checker = Checker {
        scope,
        kubernetes,
        causes: Vec::new(),
        passed: 0,
    };
    checker.check(node, new, old, &Path::Root);
    causes.append(&mut checker.causes);
}

struct Checker {
    scope: Scope,
    kubernetes: KubernetesVersion,
    causes: Vec<Cause>,
    /// How much of the schema applied. Of several failed alternatives, the one that got furthest is reported.
    passed: usize,
}

impl Checker {
    fn check(&mut self, node: &Node, new: &Value, old: Option<&Value>, path: &Path) {
        let before = self.causes.len();
        if before >= MAX_CAUSES {
            return;
        }
        self.check_type(node, new, path);
        if !new.is_null() {
            self.passed += 6;
            self.check_alternatives(node, new, path);
        }
        match new {
            Value::String(text) => self.check_string(node, text, path),
            Value::Number(number) => self.check_number(node, number, path),
            Value::Array(values) => self.check_array(node, values, old, path),
            _ => {}
        }
        let allowed = &node.constraints.r#enum;
        if !allowed.is_empty() && !allowed.iter().any(|allowed| is_same(allowed, new)) {
            let spell = |value: &Value| {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            };
            let allowed: Vec<_> = allowed.iter().map(spell).collect();
            self.causes
                .push(Cause::not_supported(self.field(path), new, &allowed));
        }
        if let Value::Object(fields) = new {
            self.check_object(node, fields, old, path);
        }
        if self.causes.len() > before && old.is_some_and(|old| node.is_unchanged(new, old)) {
            self.causes.truncate(before);
        }
    }

    fn field(&self, path: &Path) -> String {
        match (self.scope, path) {
            (Scope::Object, _) => path.field(),
            (Scope::Status, Path::Root) => "status".to_owned(),
            (Scope::Status, _) => format!("status.{path}"),
        }
    }

    fn invalid(&mut self, path: &Path, value: impl Into<Value>, demand: &str) {
        self.causes.push(Cause::invalid(
            self.field(path),
            &value.into(),
            &format!("{path} in body {demand}"),
        ));
    }

    fn wrong_type(&mut self, path: &Path, wanted: &str, found: &str) {
        let detail = format!(
            "{path} in body must be of type {wanted}: {}",
            Value::from(found)
        );
        self.causes
            .push(Cause::type_invalid(self.field(path), found, &detail));
    }

    /// A fault that Kubernetes pins on no field.
    fn unplaced(&mut self, detail: &str) {
        self.causes
            .push(Cause::invalid(self.field(&Path::Root), "", detail));
    }

    fn string_format<'n>(&self, node: &'n Node) -> Option<&'n Format> {
        let applies = matches!(node.r#type, None | Some(Type::String))
            || !self.kubernetes.has_numeric_formats();
        node.constraints.format.as_ref().filter(|_| applies)
    }

    fn check_type(&mut self, node: &Node, value: &Value, path: &Path) {
        let wanted = if node.int_or_string {
            Some("integer,string")
        } else {
            node.r#type.map(Type::name)
        };
        let found = Type::of(value);
        let fits = match found {
            None => node.nullable || wanted.is_none(),
            Some(Type::Integer | Type::String) if node.int_or_string => true,
            Some(Type::Integer) if node.r#type == Some(Type::Number) => true,
            found => found == node.r#type,
        };
        let is_numeric =
            node.int_or_string || matches!(node.r#type, Some(Type::Integer | Type::Number));
        let numeric_format = node
            .constraints
            .numeric_format
            .filter(|_| self.kubernetes.has_numeric_formats());
        let format = numeric_format
            .map(NumericFormat::name)
            .or(self.string_format(node).map(|it| it.name.as_str()));
        self.passed += usize::from(wanted.or(format).is_some());
        // With a format, Kubernetes reports Go's name for the value's type, and lets any list or string pass.
        match (format, found, wanted) {
            (None, _, None) => {}
            _ if fits => self.passed += 1,
            (Some(_), Some(Type::Array | Type::String), _) if !is_numeric => self.passed += 1,
            (Some(format), Some(Type::Integer), _) => self.wrong_type(path, format, "int64"),
            (Some(format), Some(Type::Number), _) => self.wrong_type(path, format, "float64"),
            (Some(format), Some(Type::Boolean | Type::Object), _) => {
                self.wrong_type(path, format, "")
            }
            _ => self.wrong_type(
                path,
                wanted.unwrap_or_default(),
                found.map_or("null", Type::name),
            ),
        }
    }

    fn check_alternatives(&mut self, node: &Node, value: &Value, path: &Path) {
        let (rules, scope, kubernetes) = (&node.constraints, self.scope, self.kubernetes);
        let attempt = |alternative: &Node| {
            let mut checker = Checker {
                scope,
                kubernetes,
                causes: Vec::new(),
                passed: 0,
            };
            checker.check(alternative, value, None, path);
            checker
        };
        for (alternatives, exactly_one) in [(&rules.any_of, false), (&rules.one_of, true)] {
            let (mut valid, mut best) = (0, None::<Checker>);
            for outcome in alternatives.iter().map(attempt) {
                if outcome.causes.is_empty() {
                    valid += 1;
                    if !exactly_one {
                        break;
                    }
                } else if best
                    .as_ref()
                    .is_none_or(|best| outcome.passed > best.passed)
                {
                    best = Some(outcome);
                }
            }
            if valid == 1 || alternatives.is_empty() {
                continue;
            }
            let demand = match (exactly_one, valid) {
                (false, _) => "at least one schema (anyOf)".to_owned(),
                (true, 0) => "one and only one schema (oneOf). Found none valid".to_owned(),
                (true, _) => {
                    format!("one and only one schema (oneOf). Found {valid} valid alternatives")
                }
            };
            self.unplaced(&format!("\"{path}\" must validate {demand}"));
            self.causes.extend(
                best.filter(|_| valid == 0)
                    .into_iter()
                    .flat_map(|best| best.causes),
            );
        }
        let mut failed = 0;
        for mut outcome in rules.all_of.iter().map(attempt) {
            failed += usize::from(!outcome.causes.is_empty());
            self.passed += outcome.passed;
            self.causes.append(&mut outcome.causes);
        }
        if failed > 0 {
            let none = if failed == rules.all_of.len() {
                ". None validated"
            } else {
                ""
            };
            self.unplaced(&format!(
                "\"{path}\" must validate all the schemas (allOf){none}"
            ));
        }
        if rules
            .not
            .as_deref()
            .is_some_and(|not| attempt(not).causes.is_empty())
        {
            self.unplaced(&format!("\"{path}\" must not validate the schema (not)"));
        }
    }

    fn check_string(&mut self, node: &Node, text: &str, path: &Path) {
        let rules = &node.constraints;
        let length = if rules.length.min.or(rules.length.max).is_some() {
            text.chars().count()
        } else {
            0
        };
        if let Some(max) = rules.length.exceeded_by(length) {
            self.causes.push(Cause::too_long(self.field(path), max));
        } else if let Some(min) = rules.length.missed_by(length) {
            self.invalid(path, text, &format!("should be at least {min} chars long"));
        } else if let Some(pattern) = rules
            .pattern
            .as_ref()
            .filter(|pattern| !pattern.regex.is_match(text))
        {
            self.invalid(path, text, &format!("should match '{}'", pattern.source));
        }
        if let Some(format) = self.string_format(node) {
            self.passed += 1;
            if !(format.check)(text) {
                self.wrong_type(path, &format.name, text);
            }
        }
    }

    /// `IsValueValidAgainstRange` in
    /// <https://github.com/kubernetes/kube-openapi/blob/master/pkg/validation/validate/values.go>.
    fn check_range(&mut self, node: &Node, number: &Number, path: &Path) {
        let Some(r#type) = node.r#type else { return };
        let format = node.constraints.numeric_format;
        let fits = match (r#type, format) {
            (_, Some(NumericFormat::Int32)) => number
                .as_i64()
                .is_some_and(|integer| i32::try_from(integer).is_ok()),
            (_, Some(NumericFormat::Float)) => number
                .as_f64()
                .is_some_and(|float| (float as f32).is_finite()),
            (Type::Integer, _) => number.is_i64(),
            _ => true,
        };
        if !fits {
            let format = format.map_or("(default format)".into(), |format| {
                format!("with format {}", format.name())
            });
            self.unplaced(&format!(
                "Checked value must be of type {} {format} in {path}",
                r#type.name()
            ));
        }
    }

    /// As in Kubernetes, a whole value is compared with the whole part of its bounds.
    fn check_number(&mut self, node: &Node, number: &Number, path: &Path) {
        if self.kubernetes.has_numeric_formats() {
            self.check_range(node, number, path);
        }
        let rules = &node.constraints;
        let (integer, float) = (number.as_i64(), number.as_f64().unwrap_or_default());
        let spell = |bound: f64| {
            if integer.is_some() {
                (bound as i64).to_string()
            } else {
                go_float(bound)
            }
        };
        if let Some(factor) = rules.multiple_of {
            if factor <= 0.0 || (integer.is_some() && factor < 1.0) {
                let detail = format!(
                    "factor MultipleOf declared for {path} must be positive: {}",
                    spell(factor)
                );
                self.causes
                    .push(Cause::invalid(self.field(path), &(factor as i64), &detail));
            } else if !integer.map_or_else(
                || is_multiple(float, factor),
                |integer| integer % factor as i64 == 0,
            ) {
                self.invalid(
                    path,
                    number.clone(),
                    &format!("should be a multiple of {}", spell(factor)),
                );
            }
        }
        let limits = [
            (rules.minimum, Ordering::Less, "greater"),
            (rules.maximum, Ordering::Greater, "less"),
        ];
        for (limit, wrong_side, word) in limits {
            let Some(Limit {
                value: bound,
                exclusive,
            }) = limit
            else {
                continue;
            };
            let order = integer.map_or_else(
                || float.total_cmp(&bound),
                |integer| integer.cmp(&(bound as i64)),
            );
            if order == wrong_side || (exclusive && order.is_eq()) {
                let or_equal = if exclusive { "" } else { " or equal to" };
                self.invalid(
                    path,
                    number.clone(),
                    &format!("should be {word} than{or_equal} {}", spell(bound)),
                );
            }
        }
    }

    fn check_array(&mut self, node: &Node, values: &[Value], old: Option<&Value>, path: &Path) {
        if let Some(items) = &node.items {
            let old_items = OldItems::new(node, old);
            for (index, value) in values.iter().enumerate() {
                self.check(items, value, old_items.of(value), &Path::Index(path, index));
            }
        }
        if let Some(min) = node.constraints.items.missed_by(values.len()) {
            self.invalid(
                path,
                values.len(),
                &format!("should have at least {min} items"),
            );
        }
        if let Some(max) = node.constraints.items.exceeded_by(values.len()) {
            self.causes
                .push(Cause::too_many(self.field(path), values.len(), max));
        }
    }

    fn check_object(
        &mut self,
        node: &Node,
        fields: &Map<String, Value>,
        old: Option<&Value>,
        path: &Path,
    ) {
        let rules = &node.constraints;
        if let Some(min) = rules.properties.missed_by(fields.len()) {
            self.invalid(
                path,
                fields.len(),
                &format!("should have at least {min} properties"),
            );
        }
        if let Some(max) = rules.properties.exceeded_by(fields.len()) {
            self.causes
                .push(Cause::too_many(self.field(path), fields.len(), max));
        }
        for (name, value) in fields {
            if rules.closed && self.causes.len() < MAX_CAUSES {
                let detail = format!("{path}.{name} in body is a forbidden property");
                self.causes
                    .push(Cause::invalid(self.field(path), name, &detail));
            } else if let Some(member) = node.member(name) {
                self.check(
                    member,
                    value,
                    old.and_then(|old| old.get(name)),
                    &Path::Field(path, name),
                );
            }
        }
        for name in rules
            .required
            .iter()
            .filter(|name| !fields.contains_key(*name))
        {
            self.causes
                .push(Cause::required(self.field(&Path::Field(path, name)), ""));
        }
    }
}

/// Kubernetes converts a number to the type of the one allowed before it compares them.
fn is_same(allowed: &Value, value: &Value) -> bool {
    match (allowed, value) {
        (_, Value::Null) => false,
        (Value::Number(allowed), Value::Number(value)) if allowed.is_f64() => {
            allowed.as_f64() == value.as_f64()
        }
        (Value::Number(allowed), Value::Number(value)) if value.is_f64() => {
            allowed.as_f64() == value.as_f64().map(f64::trunc)
        }
        _ => allowed == value,
    }
}

/// Allows for rounding, so that 0.3 is a multiple of 0.1.
fn is_multiple(value: f64, factor: f64) -> bool {
    let times = if factor < 1.0 {
        1.0 / factor * value
    } else {
        value / factor
    }
    .abs();
    times < 2f64.powi(53)
        && (times.fract() == 0.0 || times.fract() / (times + times.trunc()) < 1e-9 && times >= 1.0)
}
