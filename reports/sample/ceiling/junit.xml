<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="drainproof" tests="20" skipped="0" failures="0" errors="0" time="444.193">
    <testsuite name="one-pod-at-50m" tests="20" skipped="0" errors="0" failures="0" time="444.193">
        <testcase name="verdict" classname="drainproof.one-pod-at-50m">
            <system-out>one pod holds 276 players at 5 Hz (1,306 inputs a second)
it broke at 279: rtt_p95 was 550.911 ms, and must be at most 250 ms</system-out>
        </testcase>
        <testcase name="lost_matches" classname="drainproof.one-pod-at-50m.expect">
            <system-out>0 lost, with 0 allowed</system-out>
        </testcase>
        <testcase name="rtt_p95" classname="drainproof.one-pod-at-50m.expect">
            <system-out>was 170.239 ms, and must be at most 250 ms</system-out>
        </testcase>
        <testcase name="1. 120 players" classname="drainproof.one-pod-at-50m.steps" time="17.192">
            <system-out>held for 10 s: RTT p95 7.53 ms, p99 30.2 ms</system-out>
        </testcase>
        <testcase name="2. 240 players" classname="drainproof.one-pod-at-50m.steps" time="14.989">
            <system-out>held for 10 s: RTT p95 158 ms, p99 241 ms</system-out>
        </testcase>
        <testcase name="3. 480 players" classname="drainproof.one-pod-at-50m.steps" time="9.039">
            <system-out>broke: rtt_p95 was 747.519 ms, and must be at most 250 ms</system-out>
        </testcase>
        <testcase name="4. 339 players" classname="drainproof.one-pod-at-50m.steps" time="11.010">
            <system-out>broke: rtt_p95 was 480.255 ms, and must be at most 250 ms</system-out>
        </testcase>
        <testcase name="5. 285 players" classname="drainproof.one-pod-at-50m.steps" time="18.139">
            <system-out>held for 10 s: RTT p95 237 ms, p99 290 ms</system-out>
        </testcase>
        <testcase name="6. 309 players" classname="drainproof.one-pod-at-50m.steps" time="13.984">
            <system-out>not measured: the generator stalled</system-out>
        </testcase>
        <testcase name="7. 309 players" classname="drainproof.one-pod-at-50m.steps" time="16.274">
            <system-out>not measured: the generator stalled</system-out>
        </testcase>
        <testcase name="8. 294 players" classname="drainproof.one-pod-at-50m.steps" time="10.892">
            <system-out>broke: rtt_p95 was 379.903 ms, and must be at most 250 ms</system-out>
        </testcase>
        <testcase name="9. 288 players" classname="drainproof.one-pod-at-50m.steps" time="16.991">
            <system-out>held for 10 s: RTT p95 237 ms, p99 288 ms</system-out>
        </testcase>
        <testcase name="10. 288 players" classname="drainproof.one-pod-at-50m.steps" time="32.070">
            <system-out>broke: rtt_p95 was 328.703 ms, and must be at most 250 ms</system-out>
        </testcase>
        <testcase name="11. 285 players" classname="drainproof.one-pod-at-50m.steps" time="37.001">
            <system-out>broke: rtt_p95 was 250.751 ms, and must be at most 250 ms</system-out>
        </testcase>
        <testcase name="12. 285 players" classname="drainproof.one-pod-at-50m.steps" time="11.072">
            <system-out>broke: rtt_p95 was 357.375 ms, and must be at most 250 ms</system-out>
        </testcase>
        <testcase name="13. 261 players" classname="drainproof.one-pod-at-50m.steps" time="37.010">
            <system-out>broke: rtt_p95 was 275.711 ms, and must be at most 250 ms</system-out>
        </testcase>
        <testcase name="14. 261 players" classname="drainproof.one-pod-at-50m.steps" time="37.004">
            <system-out>held for 30 s: RTT p95 168 ms, p99 202 ms</system-out>
        </testcase>
        <testcase name="15. 270 players" classname="drainproof.one-pod-at-50m.steps" time="32.009">
            <system-out>held for 30 s: RTT p95 231 ms, p99 271 ms</system-out>
        </testcase>
        <testcase name="16. 276 players" classname="drainproof.one-pod-at-50m.steps" time="32.042">
            <system-out>held for 30 s: RTT p95 170 ms, p99 227 ms</system-out>
        </testcase>
        <testcase name="17. 279 players" classname="drainproof.one-pod-at-50m.steps" time="32.060">
            <system-out>broke: rtt_p95 was 550.911 ms, and must be at most 250 ms</system-out>
        </testcase>
    </testsuite>
</testsuites>
