<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="drainproof" tests="7" skipped="0" failures="5" errors="1" time="37.520">
    <testsuite name="rolling-deploy" tests="7" skipped="0" errors="1" failures="5" time="37.520">
        <testcase name="verdict" classname="drainproof.rolling-deploy">
            <failure message="62 of 641 matches lost; uptime was 99.639%, and must be at least 99.9%" type="fail">62 of 641 matches lost
uptime was 99.639%, and must be at least 99.9%

grace-too-short: 62 matches lost (14 on session-5, 11 on session-2, 11 on session-3, 11 on session-6, 8 on session-1, 7 on session-4)
session-5 was killed 7.0 s after it was told to stop, with 14 matches live; the longest needed up to 2.9 s more
Fix: set terminationGracePeriodSeconds to at least 13</failure>
        </testcase>
        <testcase name="lost_matches" classname="drainproof.rolling-deploy.expect">
            <failure message="62 lost, with 0 allowed" type="fail">62 lost, with 0 allowed</failure>
        </testcase>
        <testcase name="rtt_p99" classname="drainproof.rolling-deploy.expect">
            <error message="was 210.175 ms, and must be at most 100 ms, but the generator&apos;s own lag is enough to explain it" type="inconclusive">was 210.175 ms, and must be at most 100 ms, but the generator&apos;s own lag is enough to explain it</error>
        </testcase>
        <testcase name="uptime" classname="drainproof.rolling-deploy.expect">
            <failure message="was 99.639%, and must be at least 99.9%" type="fail">was 99.639%, and must be at least 99.9%</failure>
        </testcase>
        <testcase name="1. hold 5s" classname="drainproof.rolling-deploy.steps" time="5.006">
            <system-out>no pod was stopped</system-out>
        </testcase>
        <testcase name="2. rollout" classname="drainproof.rolling-deploy.steps" time="9.069">
            <failure message="37 matches lost; 191 exposed" type="fail">37 matches lost; 191 exposed</failure>
        </testcase>
        <testcase name="3. scale to 2" classname="drainproof.rolling-deploy.steps" time="7.039">
            <failure message="25 matches lost; 99 exposed" type="fail">25 matches lost; 99 exposed</failure>
        </testcase>
    </testsuite>
</testsuites>
