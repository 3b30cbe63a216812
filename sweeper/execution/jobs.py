"""Submitting through Ray's Jobs API."""

import asyncio
import os
import sys

from crisp.errors import InputError, brief

DEFAULT_ADDRESS = "http://127.0.0.1:8265"


class Jobs:
    def __init__(self, address: str | None) -> None:
        from ray.job_submission import JobSubmissionClient

        address = (
            address or os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS") or DEFAULT_ADDRESS
        )
        # Ray lets these variables overrule an address that it is given.
        os.environ["RAY_API_SERVER_ADDRESS"] = os.environ["RAY_ADDRESS"] = address
        try:
            self._client = JobSubmissionClient(address)
            self._client.list_jobs()
        except Exception as error:  # Ray's client raises many kinds for an address that does not answer.
            raise InputError(
                f"Cannot reach Ray's Jobs API at {address}: {brief(error)} Give the dashboard's "
                f"address, such as {DEFAULT_ADDRESS}, and the cluster's token as RAY_AUTH_TOKEN."
            ) from None

    def run(self, entrypoint: str) -> int:
        """Submit, and follow the log until the job ends. Returns its exit status."""
        job = self._client.submit_job(entrypoint=entrypoint)
        print(f"Submitted {job}. Ctrl-C stops following it; `ray job stop {job}` stops the sweep.", file=sys.stderr)
        asyncio.run(self._follow(job))
        info = self._client.get_job_info(job)
        if info.status == "SUCCEEDED":
            return 0
        print(f"crisp-sweep: the job {job} is {info.status.lower()}.", file=sys.stderr)
        return info.driver_exit_code if info.driver_exit_code and info.driver_exit_code > 0 else 1

    async def _follow(self, job: str) -> None:
        async for text in self._client.tail_job_logs(job):
            print(text, end="", flush=True)
