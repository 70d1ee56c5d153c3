//! Agreement with model-labelled tools of real servers, by name alone.

use super::*;

#[derive(Debug, Default)]
struct Score {
    tools: usize,
    missed: Vec<&'static str>,
    dangerous_called_read: Vec<&'static str>,
}

fn score(set: &'static str) -> Score {
    let mut score = Score::default();
    for line in set.lines().filter(|line| !line.starts_with('#')) {
        let mut fields = line.split(' ').skip(1);
        let label: Class = fields.next().unwrap().parse().unwrap();
        for name in fields {
            let class = classify_name(name).class;
            score.tools += 1;
            if class != label {
                score.missed.push(name);
            }
            if class == Read && label.is_dangerous() {
                score.dangerous_called_read.push(name);
            }
        }
    }
    score
}

#[test]
fn names_that_the_rules_were_adjusted_on_agree() {
    let score = score(include_str!("tuning.txt"));
    assert_eq!(score.tools, 504);
    assert!(score.missed.len() <= 18, "{score:?}");
    assert!(score.dangerous_called_read.is_empty(), "{score:?}");
}

#[test]
fn fresh_names_agree_as_often_as_the_manual_says() {
    let score = score(include_str!("fresh.txt"));
    assert_eq!(score.tools, 264);
    assert!(score.missed.len() <= 17, "{score:?}");
    // Only its description says that it runs code.
    assert_eq!(score.dangerous_called_read, ["nodejs_inspect"]);
}
