from guidejax.report.summary import folder_names


def test_folders_are_plain_and_differ_on_any_system():
    names = ["soft", "Soft", "soft-2", "../../up", "..", "", "summary.csv", "NUL", "é", "e\u0301"]
    assert folder_names([*names, "-rf", "C:\\a b", "x" * 300]) == [
        *("soft", "Soft-2", "soft-2-2", "up", "target", "target-2", "summary_csv", "NUL-2"),
        *("é", "é-2", "rf", "C_a_b", "x" * 60),
    ]
