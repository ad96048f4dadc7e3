"""The nightly detector's false alarms and power: `python -m benchmarks.regressions`."""

from tests.doubles.nights import caught, false_alarm_rate

if __name__ == "__main__":
    print(f"clean nights with any alarm, of 20,000: {false_alarm_rate(1000, nights=20):.2%}")
    print(f"a 10% drop on its first night, of 2,000: {caught(0.10, 1, 2000):.1%}")
    print(f"a 3% drop within 10 nights, of 2,000: {caught(0.03, 10, 2000):.1%}")
