"""`junit.xml`: one test for each claim."""

import re
from xml.etree.ElementTree import Element, SubElement, tostring

from rntk_verify.verify.reports.report import Report

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit(report: Report) -> str:
    """A claim that has not finished is an error, so that a broken-off run does not look passed."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="rntk-verify", timestamp=report.created)
    for result in report.claims:
        test = SubElement(suite, "testcase", classname="claims", name=result.id)
        test.set("time", str(result.seconds))
        properties = SubElement(test, "properties")
        for name in filter(lambda name: getattr(result, name), ("verdict", "expected", "caveat")):
            SubElement(properties, "property", name=name, value=getattr(result, name))
        if result.verdict != result.expected:
            kind = "failure" if result.fails(report.options.fail_on) else "skipped"
            outcome = SubElement(test, kind, message=f"{result.verdict}: {result.reason}")
            outcome.text = "\n".join(result.explanation())
    for id in report.pending:
        test = SubElement(suite, "testcase", classname="claims", name=id, time="0")
        SubElement(test, "error", message="not run")
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for name, tag in counted.items():
        suite.set(name, str(len(list(suite.iter(tag)))))
    suite.set("time", f"{sum(result.seconds for result in report.claims):.3f}")
    return _NOT_IN_XML.sub("?", tostring(root, encoding="unicode", xml_declaration=False))
