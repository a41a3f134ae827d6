"""What the job's status shows of a Python worker's time."""

import queue
import threading
import time


def times(daemon):
    job = daemon.wait_job(daemon.status()["jobs"][-1]["id"], state="succeeded")
    return job["workers"][0]["times"]


def slowly(items):
    for item in items:
        time.sleep(0.1)
        yield item


def test_a_program_marks_its_own_loading(daemon, ranks):
    def work(group):
        with group.reading:
            time.sleep(0.2)
        for _ in group.reading(slowly(range(2))):
            time.sleep(0.1)
        return group.reading

    (reading,) = ranks(1, work)
    assert times(daemon)["reading"] >= 0.4 and times(daemon)["computing"] >= 0.2
    assert list(reading([1, 2])) == [1, 2]  # the group has been left


def test_records_and_the_wait_for_prepare_are_counted(daemon, ranks, tmp_path):
    (tmp_path / "data").write_text("record\n" * 30)

    def work(group):
        with group.reader() as reader:
            assert sum(1 for _ in reader) == 30
            reader.rewind()
            assert len(list(reader.batches(10, prepare=lambda _: time.sleep(0.2)))) == 3

    ranks(1, work, "--input", tmp_path / "data")
    counted = times(daemon)
    assert (counted["records_read"], counted["bytes_read"]) == (60, 420) and counted["reading"] > 0.3


def test_reading_that_the_program_hides_behind_its_work_is_not_counted(daemon, ranks):
    def work(group):
        loaded, began = threading.Event(), queue.Queue()

        def load():
            with group.reading:
                began.put(True)
                loaded.wait()

        loader = threading.Thread(target=load)
        loader.start()
        began.get()
        end = time.thread_time() + 0.3
        while time.thread_time() < end:
            pass
        time.sleep(0.2)  # as if for the batch
        loaded.set()
        loader.join()

    ranks(1, work)
    assert times(daemon)["computing"] > 0.29 and times(daemon)["reading"] > 0.19
