"""The content of files. An event holds only a file's digest, so the trail keeps the rest here."""

from django.db import models


class FileContent(models.Model):
    """The bytes that have one SHA-256, under whatever names. Write it with `file_contents.save`."""

    sha256 = models.TextField(primary_key=True)
    size = models.BigIntegerField()
    # When to look whether it is still needed. While an event names it, there is no need to look.
    check_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(
                fields=["check_at"], condition=models.Q(check_at__isnull=False), name="file_due"
            )
        ]

    def __str__(self) -> str:
        return self.sha256


class FileChunk(models.Model):
    """A piece of a file's content, so that a download need not hold all of it in memory."""

    content = models.ForeignKey(FileContent, models.CASCADE, related_name="chunks", db_index=False)
    index = models.IntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["content", "index"], name="chunk_of_file")]

    def __str__(self) -> str:
        return f"chunk {self.index} of {self.content_id}"


class FileMention(models.Model):
    """Says that an event names a file. A trigger on `Event` writes it, and it outlives the event.

    It keeps a file, but gives nobody access to it, because anyone can write a digest.
    """

    pk = models.CompositePrimaryKey("sha256", "event_id")
    sha256 = models.TextField()
    event_id = models.BigIntegerField(db_index=True)
    task = models.UUIDField(null=True)

    def __str__(self) -> str:
        return f"{self.sha256} in event {self.event_id}"
