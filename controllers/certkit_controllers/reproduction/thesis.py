"""The numbers that the thesis prints: its Tables 4.1 and 4.2, and the levels of its section 4.1."""

from typing import NamedTuple


class Published(NamedTuple):
    """Means and standard deviations between runs. `rate` is the share of episodes that converge."""

    rate: float
    steps: tuple[float, float] | None = None
    cost: tuple[float, float] | None = None
    level: float | None = None


CONTROLLERS = {
    "LQR": Published(1.0, (2331.12, 12.6), (809.53, 28.85), 1.15),
    "TD3": Published(0.0, None, (997.86, 42.73)),
    "LAS-TD3": Published(1.0, (2238.5, 11.1), (871.67, 35.51)),
    "LAC": Published(0.0, None, (757.93, 25.85), 0.96),
    "LDP": Published(1.0, (2114.1, 12.1), (738.15, 36.30), 0.95),
}

BY_BETA = {
    "ldp": {
        0.1: Published(1.0, (2319.6, 10.6)),
        0.2: Published(1.0, (2301.7, 16.6)),
        0.3: Published(1.0, (2284.3, 10.9)),
        0.4: Published(1.0, (2261.5, 10.7)),
        0.5: Published(1.0, (2346.5, 14.7)),
        0.6: Published(1.0, (2215.8, 11.9)),
        0.7: Published(1.0, (2422.4, 13.2)),
        0.8: Published(1.0, (2172.5, 9.7)),
        0.9: Published(1.0, (2114.1, 12.1)),
    },
    "las-td3": {
        0.1: Published(0.61, (2333.2, 22.8)),
        0.2: Published(0.70, (2349.8, 25.1)),
        0.3: Published(0.70, (2439.1, 17.3)),
        0.4: Published(1.0, (2506.8, 16.1)),
        0.5: Published(1.0, (2426.4, 14.4)),
        0.6: Published(1.0, (2353.5, 12.7)),
        0.7: Published(1.0, (2429.0, 12.5)),
        0.8: Published(1.0, (2314.3, 12.8)),
        0.9: Published(1.0, (2238.5, 11.1)),
    },
}
