import pytest
import scipy_census


def test_the_coverage_page_is_current():
    page = scipy_census.PAGE.read_text()
    if f"for SciPy {scipy_census.VERSION}." not in page:
        pytest.skip("the page is for another version of SciPy")
    assert page == scipy_census.render(), "Run `python tests/support/scipy_census.py`."


def test_the_census_tells_the_two_classes_apart():
    for path, known, unknown in [
        ("special", "ellipk", "struve"),
        ("stats", "zscore", "shapiro"),
        ("interpolate", "splev", "make_splprep"),
        ("optimize", "brentq", "linprog"),
    ]:
        groups, left = scipy_census.census(path)
        assert known in groups[()] and unknown in left
