from jrf.testing import check_plugin


def test_every_component_keeps_the_contract():
    check_plugin("example")
