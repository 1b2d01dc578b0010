<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="drainproof" tests="7" skipped="0" failures="5" errors="0" time="27.111">
    <testsuite name="rolling-deploy" tests="7" skipped="0" errors="0" failures="5" time="27.111">
        <testcase name="verdict" classname="drainproof.rolling-deploy">
            <failure message="1086 of 2529 matches lost; uptime was 98.419%, and must be at least 99.9%" type="fail">1086 of 2529 matches lost
uptime was 98.419%, and must be at least 99.9%

grace-too-short: 1,086 matches lost (246 on session-5, 246 on session-6, 161 on session-4, 146 on session-2, 144 on session-3, 143 on session-1)
session-5 was killed 2.0 s after it was told to stop, with 246 matches live; the longest needed up to 8.0 s more
Fix: set terminationGracePeriodSeconds to at least 13</failure>
        </testcase>
        <testcase name="lost_matches" classname="drainproof.rolling-deploy.expect">
            <failure message="1086 lost, with 0 allowed" type="fail">1086 lost, with 0 allowed</failure>
        </testcase>
        <testcase name="rtt_p99" classname="drainproof.rolling-deploy.expect">
            <system-out>was 19.103 ms, and must be at most 100 ms</system-out>
        </testcase>
        <testcase name="uptime" classname="drainproof.rolling-deploy.expect">
            <failure message="was 98.419%, and must be at least 99.9%" type="fail">was 98.419%, and must be at least 99.9%</failure>
        </testcase>
        <testcase name="1. hold 5s" classname="drainproof.rolling-deploy.steps" time="5.001">
            <system-out>no pod was stopped</system-out>
        </testcase>
        <testcase name="2. rollout" classname="drainproof.rolling-deploy.steps" time="4.035">
            <failure message="594 matches lost; 965 exposed" type="fail">594 matches lost; 965 exposed</failure>
        </testcase>
        <testcase name="3. scale to 2" classname="drainproof.rolling-deploy.steps" time="2.034">
            <failure message="492 matches lost; 489 exposed" type="fail">492 matches lost; 489 exposed</failure>
        </testcase>
    </testsuite>
</testsuites>
